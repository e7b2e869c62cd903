#include "recorder/flight/function_probes.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/escape.h"
#include "base/file.h"
#include "kernel-iface/procfs/processes.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxRememberedFiles = 4096;
constexpr std::size_t kMaxNotices = 64;
constexpr std::size_t kMaxEvents = 16384;
constexpr int kMaxThreadListings = 4;
constexpr int kMaxAncestors = 8;

// The most calls of a function in one file that get a probe after them, as they are seen to call.
constexpr std::size_t kMaxCallersInFile = 32;

// Closing an event closes all that were inherited from it. By then, the records of a process's
// children have been read, and they have events of their own.
constexpr std::chrono::seconds kKeptAfterExit{2};

struct stat StatusOf(const UniqueFd& file) {
  struct stat status{};
  fstat(file.get(), &status);
  return status;
}

std::pair<dev_t, ino_t> KeyOf(const UniqueFd& file) {
  const struct stat status = StatusOf(file);
  return {status.st_dev, status.st_ino};
}

// The recording itself, and its snapshots, need the other descriptors.
std::size_t EventBudget() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<std::size_t>(limit.rlim_cur / 4, kMaxEvents);
}

}  // namespace

FunctionProbes::FunctionProbes(const std::vector<Condition>& conditions, FileOpener& opener,
                               TriggerProbes* probes, ProbeFinder& finder,
                               std::shared_ptr<Quota> descriptors)
    : conditions_(conditions),
      opener_(opener),
      probes_(probes),
      finder_(finder),
      descriptors_(std::move(descriptors)),
      searches_(conditions.size()) {}

void FunctionProbes::AddFile(std::int32_t pid, const File& file, const std::string& path) {
  const auto probed = Examine(pid, file, path);
  if (!probed) return;
  const FileKey key = KeyOf(*file);
  if (!processes_[pid].files.contains(key)) new_files_.emplace_back(pid, path);
  AttachWithAncestors(pid, key, probed);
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

// It has inherited its parent's probes, unless it was forked before those were placed. With events
// of its own it also keeps them when its parent is gone.
void FunctionProbes::AddChild(std::int32_t parent, std::int32_t child) {
  RemoveProcess(child);
  processes_[child].parent = parent;
  const auto found = processes_.find(parent);
  if (found == processes_.end()) return;
  for (const auto& [key, file] : found->second.files) Attach(child, key, file.first);
}

void FunctionProbes::RemoveProcess(std::int32_t pid) {
  auto process = processes_.extract(pid);
  if (!process || process.mapped().files.empty()) return;
  retired_.emplace_back(Clock::now(), std::move(process.mapped()));
}

std::vector<std::int32_t> FunctionProbes::Processes() const {
  std::vector<std::int32_t> pids;
  pids.reserve(processes_.size());
  for (const auto& [pid, process] : processes_) pids.push_back(pid);
  return pids;
}

void FunctionProbes::CloseRetired() {
  while (!retired_.empty() && Clock::now() - retired_.front().first > kKeptAfterExit) {
    event_count_ -= retired_.front().second.events.size();
    retired_.pop_front();
  }
  std::erase_if(examined_, [](const auto& file) { return file.second.expired(); });
}

void FunctionProbes::AddCaller(std::int32_t pid, const File& file, const std::string& path,
                               std::uint64_t offset, std::size_t condition) {
  auto probed = Examine(pid, file, path);
  const FileKey key = KeyOf(*file);
  if (!probed) {
    const auto lease = TakeFrom(descriptors_, 1);
    if (!lease) return;
    examined_[key] = probed =
        std::make_shared<ProbedFile>(ProbedFile{.file = file, .lease = *lease});
  }
  const auto has_it = [&](const Probe& probe) {
    return probe.condition == condition && probe.sites.kind == ProbeSite::kAfterCall &&
           std::ranges::count(probe.sites.places, offset, &ProbePlace::offset) > 0;
  };
  if (std::ranges::none_of(probed->probes, has_it) && probed->callers.size() < kMaxCallersInFile &&
      probed->callers.emplace(offset, condition).second) {
    if (auto site = finder_.ReturnSiteAt(file->get(), pid, path, offset)) {
      probed->probes.push_back({*std::move(site), condition});
    }
  }
  AttachWithAncestors(pid, key, probed);
}

Result<> FunctionProbes::CheckAllFound() const {
  for (std::size_t index = 0; index < conditions_.size(); ++index) {
    const Search& search = searches_[index];
    if (!conditions_[index].probe || search.found) continue;
    if (search.best_error) return Failure(*search.best_error);
    return Fail("there is no program to find '{0}' in.\nStart it first, or write {0}@FILE.",
                conditions_[index].Subject());
  }
  return {};
}

std::vector<std::string> FunctionProbes::TakeNotices() {
  std::vector<std::string> notices;
  for (const auto& [pid, path] : std::exchange(new_files_, {})) {
    if (told_of_files_.size() == kMaxNotices || !told_of_files_.insert(path).second) continue;
    notices.push_back(fmt::format(
        "process {} ran {} for a moment without probes, and calls in that time were missed", pid,
        TerminalText(path)));
  }
  for (std::size_t index = 0; index < conditions_.size(); ++index) {
    const std::string& function = conditions_[index].function;
    const std::string& path = searches_[index].inlined_in;
    if (path.empty() || !told_of_inlining_.insert(function).second) continue;
    notices.push_back(fmt::format(
        "'{}' is also inlined in {}, and those calls are not seen; to see them, watch its callers",
        TerminalText(function), TerminalText(path)));
  }
  return notices;
}

std::optional<Error> FunctionProbes::Shortcoming() const {
  for (const auto& [pid, process] : processes_) {
    if (process.shortcoming) return process.shortcoming;
  }
  return std::nullopt;
}

// Null if the file needs no probes.
std::shared_ptr<FunctionProbes::ProbedFile> FunctionProbes::Examine(std::int32_t pid,
                                                                    const File& file,
                                                                    const std::string& path) {
  const FileKey key = KeyOf(*file);
  const timespec change = StatusOf(*file).st_ctim;
  const std::int64_t changed = change.tv_sec * 1'000'000'000 + change.tv_nsec;
  if (const auto known = examined_.find(key); known != examined_.end()) {
    if (auto probed = known->second.lock()) return probed;
  }
  const auto empty = without_probes_.find(key);
  if (empty != without_probes_.end() && empty->second == changed) return nullptr;

  auto probed = std::make_shared<ProbedFile>(file);
  FindProbes(pid, path, *probed);
  if (!probed->probes.empty()) return (examined_[key] = probed).lock();
  if (without_probes_.size() == kMaxRememberedFiles) without_probes_.clear();
  without_probes_[key] = changed;
  return nullptr;
}

void FunctionProbes::FindProbes(std::int32_t pid, const std::string& path, ProbedFile& file) {
  std::vector<ProbeQuery> queries;
  std::vector<std::size_t> askers;
  for (std::size_t index = 0; index < conditions_.size(); ++index) {
    const Condition& condition = conditions_[index];
    if (!condition.probe) continue;
    if (!condition.file.empty() && searches_[index].named_file != KeyOf(*file.file)) continue;
    queries.push_back(*condition.probe);
    askers.push_back(index);
  }
  if (queries.empty()) return;
  auto answers = finder_.Find(file.file->get(), pid, path, queries);
  for (std::size_t i = 0; i < std::min(answers.size(), askers.size()); ++i) {
    const std::size_t index = askers[i];
    if (!answers[i]) {
      NoteMiss(index, answers[i].error());
      continue;
    }
    searches_[index].found = true;
    if (answers[i]->also_inlined) searches_[index].inlined_in = path;
    for (ProbeSites& alike : answers[i]->sites) file.probes.push_back({std::move(alike), index});
  }
}

// The program comes before its libraries, so its error stands unless another has a suggestion.
void FunctionProbes::NoteMiss(std::size_t condition, const Error& error) {
  const auto rank = [](const Error& any) {
    return any.message.find("\nName the ") != std::string::npos      ? 2
           : any.message.find("\nDid you mean") != std::string::npos ? 1
                                                                     : 0;
  };
  std::optional<Error>& best = searches_[condition].best_error;
  if (!best || rank(error) > rank(*best)) best = error;
}

// What one child loads or calls, the next is likely to. It inherits what its parent has.
void FunctionProbes::AttachWithAncestors(std::int32_t pid, const FileKey& key,
                                         const std::shared_ptr<ProbedFile>& file) {
  for (int level = 0; level <= kMaxAncestors && processes_.contains(pid); ++level) {
    Attach(pid, key, file);
    pid = processes_[pid].parent;
  }
}

void FunctionProbes::Attach(std::int32_t pid, const FileKey& key,
                            const std::shared_ptr<ProbedFile>& file) {
  Process& process = processes_[pid];
  std::size_t& given = process.files.try_emplace(key, file, 0).first->second.second;
  for (; probes_ != nullptr && given < file->probes.size(); ++given) {
    Probe& probe = file->probes[given];
    const Result<> attached = GiveToThreads(pid, file->file, probe, process);
    // Calls that end at a place without a probe are counted as untimed.
    if (attached || probe.sites.kind == ProbeSite::kAfterCall) continue;
    process.shortcoming = WithContext(attached.error(), conditions_[probe.condition].text).value();
    return;
  }
}

// One thread's event would do for the process, but a child inherits from the thread that forks.
Result<> FunctionProbes::GiveToThreads(std::int32_t pid, const File& file, Probe& probe,
                                       Process& process) {
  const std::size_t budget = EventBudget() / (probe.sites.kind == ProbeSite::kAfterCall ? 2 : 1);
  const auto give = [&](std::int32_t tid) -> Result<> {
    if (event_count_ >= budget) {
      return Fail(
          "process {} would need more than {} descriptors for probes in all.\n"
          "Watch fewer processes or functions, or raise the limit of open files.",
          pid, budget);
    }
    // For its event, and for the probe's link or its file.
    AUXREEL_ASSIGN(process.leases.emplace_back(), TakeFrom(descriptors_, 2));
    if (!probe.placed) {
      AUXREEL_ASSIGN(probe.placed, probes_->Place(tid, file->get(), probe.sites, probe.condition));
    }
    event_count_ -= process.events.size();
    Result<> given = probe.placed->GiveTo(tid, process.events);
    event_count_ += process.events.size();
    return given;
  };
  // A thread that has no event yet may start another meanwhile.
  std::set<std::int32_t> done;
  for (int listing = 0; listing < kMaxThreadListings; ++listing) {
    const std::size_t before = done.size();
    for (const std::int32_t tid : Procfs().ThreadsOf(pid)) {
      if (!done.insert(tid).second) continue;
      if (Result<> given = give(tid); !given && given.error().errnum != ESRCH) return given;
    }
    if (done.size() == before) break;
  }
  return {};
}

}  // namespace auxreel
