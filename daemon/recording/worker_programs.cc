#include "daemon/recording/worker_programs.h"

#include <algorithm>

#include "base/file.h"

namespace auxreel {
namespace {

// For one trigger in one file. Each is a line that the kernel keeps, and a page that it copies.
constexpr std::size_t kMaxPlaces = 4096;
constexpr std::size_t kMaxSites = 32;

}  // namespace

bool ArePossible(const std::vector<ProbeSites>& sites, std::uint64_t file_size) {
  const auto is_inside = [&](const ProbePlace& place) {
    return place.offset < file_size && place.semaphore < file_size;
  };
  return sites.size() <= kMaxSites && std::ranges::all_of(sites, [&](const ProbeSites& alike) {
           return alike.kind <= ProbeSite::kCallInLoop && !alike.places.empty() &&
                  std::ranges::all_of(alike.places, is_inside);
         });
}

std::vector<Result<FoundProbes>> WorkerPrograms::Find(int file, std::int32_t pid,
                                                      const std::string& path,
                                                      std::span<const ProbeQuery> queries) {
  auto answers = worker_.Call(call::FindProbes{pid, path, {queries.begin(), queries.end()}}, file)
                     .value_or(call::FindProbes::Answer());
  if (answers.size() != queries.size()) return {};
  for (Result<FoundProbes>& answer : answers) {
    if (!answer) continue;
    std::size_t places = 0;
    for (const ProbeSites& alike : answer->sites) places += alike.places.size();
    // A damaged program can bring either about, so only its own trigger fails.
    if (places > kMaxPlaces) {
      answer = Fail("it would take over {} probes in {}.\nName the function more exactly.",
                    kMaxPlaces, path);
    } else if (!ArePossible(answer->sites, FileSize(file))) {
      answer = Fail("{} is damaged: its probes would lie outside it.", path);
    }
  }
  return answers;
}

std::optional<ProbeSites> WorkerPrograms::ReturnSiteAt(int file, std::int32_t pid,
                                                       const std::string& path,
                                                       std::uint64_t offset) {
  auto site = worker_.Call(call::FindReturnSite{pid, path, offset}, file).value_or(std::nullopt);
  const bool as_asked = site && site->kind == ProbeSite::kAfterCall &&
                        site->places == std::vector{ProbePlace{offset}};
  return as_asked ? site : std::nullopt;
}

std::optional<OwnedMapping> WorkerPrograms::CodeAt(std::int32_t pid, std::uint64_t address) {
  auto code = worker_.Call(call::FindCode{pid, address}).value_or(std::nullopt);
  if (!code || !maps_.Has(code->record())) return std::nullopt;
  code->without_path.pid = code->without_path.tid = pid;
  return code;
}

}  // namespace auxreel
