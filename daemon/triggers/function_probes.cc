#include "daemon/triggers/function_probes.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "decoder/symbols/function_exits.h"

namespace auxreel {
namespace {

using Kind = TriggerProbes::Site;

constexpr std::size_t kMaxCallers = 32;  // In one file.
constexpr std::size_t kMaxRememberedFiles = 4096;

struct stat StatusOf(const UniqueFd& file) {
  struct stat status{};
  fstat(file.get(), &status);
  return status;
}

std::pair<dev_t, ino_t> KeyOf(const UniqueFd& file) {
  const struct stat status = StatusOf(file);
  return {status.st_dev, status.st_ino};
}

// Exits are probed where they are, and never by replacing the return address, which breaks
// exceptions and stacks that move. The entry comes last, so that no call is seen without its end.
std::vector<std::pair<std::uint64_t, Kind>> SitesToTime(int file, const ElfSymbols& symbols,
                                                        const ElfFunction& function) {
  std::vector<std::pair<std::uint64_t, Kind>> sites;
  const FunctionExits exits = FindExits(file, function);
  for (const std::uint64_t offset : exits.returns) {
    if (offset != function.file_offset) sites.emplace_back(offset, Kind::kRet);
  }
  if (exits.may_jump_out) {
    // Of too many, those that really call it are found as they do.
    const auto callers = FindReturnSites(file, symbols, function);
    for (const std::uint64_t offset : callers) {
      if (callers.size() <= kMaxCallers / 2) sites.emplace_back(offset, Kind::kAfterCall);
    }
  }
  sites.emplace_back(function.file_offset,
                     exits.may_jump_out ? Kind::kEntryReportingCallers : Kind::kEntry);
  return sites;
}

}  // namespace

FunctionProbes::FunctionProbes(const std::vector<Condition>& conditions, FileOpener& opener,
                               TriggerProbes* probes)
    : conditions_(conditions), opener_(opener), probes_(probes), searches_(conditions.size()) {}

void FunctionProbes::AddFile(std::int32_t pid, const File& file, const std::string& path) {
  if (const auto sites = SitesIn(pid, file, path)) Attach(pid, KeyOf(*file), sites);
}

Result<> FunctionProbes::AddNamedFiles(std::int32_t pid) {
  std::vector<std::pair<File, std::string>> files;
  for (std::size_t index = 0; index < conditions_.size(); ++index) {
    if (conditions_[index].file.empty()) continue;
    std::error_code ignored;
    const std::string path = std::filesystem::absolute(conditions_[index].file, ignored);
    AUXREEL_ASSIGN(UniqueFd file, opener_.OpenAs(pid, path));
    searches_[index].named_file = KeyOf(file);
    files.emplace_back(std::make_shared<UniqueFd>(std::move(file)), path);
  }
  for (const auto& [file, path] : files) AddFile(pid, file, path);
  return {};
}

void FunctionProbes::AddChild(std::int32_t parent, std::int32_t child) {
  const auto found = processes_.find(parent);
  if (found == processes_.end()) return;
  for (const auto& [key, sites] : found->second.files) Attach(child, key, sites);
}

void FunctionProbes::RemoveProcess(std::int32_t pid) {
  if (auto process = processes_.extract(pid)) probe_count_ -= process.mapped().probes.size();
  std::erase_if(searched_, [](const auto& file) { return file.second.expired(); });
}

void FunctionProbes::AddCaller(std::int32_t pid, const File& file, std::uint64_t offset,
                               std::size_t condition) {
  const FileKey key = KeyOf(*file);
  auto sites = searched_[key].lock();
  if (!sites) searched_[key] = sites = std::make_shared<Sites>(file);
  const Site site{offset, Kind::kAfterCall, condition};
  const auto callers = std::ranges::count_if(
      sites->sites, [](const Site& other) { return std::get<Kind>(other) == Kind::kAfterCall; });
  if (std::cmp_less(callers, kMaxCallers) && std::ranges::count(sites->sites, site) == 0) {
    sites->sites.push_back(site);
  }
  Attach(pid, key, sites);
}

Result<> FunctionProbes::CheckAllFound() const {
  for (std::size_t index = 0; index < conditions_.size(); ++index) {
    const Search& search = searches_[index];
    if (conditions_[index].function.empty() || search.found) continue;
    if (search.best_error) return Failure(*search.best_error);
    return Fail("there is no program to find '{0}' in.\nStart it first, or write {0}@FILE.",
                conditions_[index].function);
  }
  return {};
}

std::optional<Error> FunctionProbes::Shortcoming() const {
  for (const auto& [pid, process] : processes_) {
    if (process.shortcoming) return process.shortcoming;
  }
  return std::nullopt;
}

std::shared_ptr<FunctionProbes::Sites> FunctionProbes::SitesIn(std::int32_t pid, const File& file,
                                                               const std::string& path) {
  const FileKey key = KeyOf(*file);
  const timespec change = StatusOf(*file).st_ctim;
  const std::int64_t changed = change.tv_sec * 1'000'000'000 + change.tv_nsec;
  if (const auto known = searched_.find(key); known != searched_.end()) {
    if (auto sites = known->second.lock()) return sites;
  }
  const auto empty = without_sites_.find(key);
  if (empty != without_sites_.end() && empty->second == changed) return nullptr;

  auto sites = std::make_shared<Sites>(file);
  const auto symbols = ReadElfSymbols(file->get(), opener_, pid, path);
  for (std::size_t index = 0; symbols && index < conditions_.size(); ++index) {
    const Condition& condition = conditions_[index];
    if (condition.function.empty()) continue;
    if (!condition.file.empty() && searches_[index].named_file != key) continue;
    const auto functions = FindFunctions(*symbols, path, condition.function);
    if (!functions) NoteMiss(index, functions.error());
    for (const ElfFunction& function : functions.value_or(std::vector<ElfFunction>())) {
      if (function.indirect) {
        searches_[index].best_error = Error{fmt::format(
            "'{}' in {} only chooses one of several versions, when the program starts.\n"
            "Name the version that runs; 'auxreel report' shows it.",
            condition.function, path)};
        continue;
      }
      searches_[index].found = true;
      if (condition.kind == Condition::Kind::kCall) {
        sites->sites.emplace_back(function.file_offset, Kind::kCall, index);
        continue;
      }
      for (const auto& [offset, kind] : SitesToTime(file->get(), *symbols, function)) {
        sites->sites.emplace_back(offset, kind, index);
      }
    }
  }
  if (!sites->sites.empty()) return (searched_[key] = sites).lock();
  if (without_sites_.size() == kMaxRememberedFiles) without_sites_.clear();
  without_sites_[key] = changed;
  return nullptr;
}

// The program comes before its libraries, so its error stands unless another has a suggestion.
void FunctionProbes::NoteMiss(std::size_t condition, const Error& error) {
  const auto helps = [](const Error& any) {
    return any.message.find("\nDid you mean") != std::string::npos ||
           any.message.find("\nName the version") != std::string::npos;
  };
  std::optional<Error>& best = searches_[condition].best_error;
  if (!best || (helps(error) && !helps(*best))) best = error;
}

void FunctionProbes::Attach(std::int32_t pid, const FileKey& key,
                            const std::shared_ptr<Sites>& sites) {
  Process& process = processes_[pid];
  process.files[key] = sites;
  if (probes_ == nullptr) return;
  for (const Site& site : sites->sites) {
    if (process.probes.contains({key, site})) continue;
    const auto [offset, kind, condition] = site;
    auto probe = probe_count_ < kMaxProbes
                     ? probes_->Attach(pid, sites->file->get(), offset, kind, condition)
                     : Fail(
                           "process {} would need more than {} uprobes in all.\n"
                           "Watch fewer processes or functions.",
                           pid, kMaxProbes);
    if (probe) {
      process.probes[{key, site}] = *std::move(probe);
      ++probe_count_;
    } else if (probe.error().errnum == ESRCH) {
      return;
    } else if (kind != Kind::kAfterCall) {
      process.shortcoming = WithContext(probe.error(), conditions_[condition].text).value();
      return;
    }
  }
}

}  // namespace auxreel
