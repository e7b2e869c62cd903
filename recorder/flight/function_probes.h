// Has the functions and static probes of conditions found in the files of watched processes, and
// keeps uprobes on them. A probe is given to a process and inherited by its children, so that no
// other that maps the file is touched. Owned by one thread.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/quota.h"
#include "base/result.h"
#include "kernel-iface/bpf/trigger_probes.h"
#include "proto/event/file_opener.h"
#include "proto/event/probe_sites.h"
#include "recorder/flight/condition.h"

namespace auxreel {

class FunctionProbes {
 public:
  using File = SharedFd;

  // Without `probes` it only looks the functions up.
  FunctionProbes(const std::vector<Condition>& conditions, FileOpener& opener,
                 TriggerProbes* probes, ProbeFinder& finder,
                 std::shared_ptr<Quota> descriptors = nullptr);

  // Process `pid` maps this file, or is about to.
  void AddFile(std::int32_t pid, const File& file, const std::string& path);

  // The files that conditions name themselves.
  Result<> AddNamedFiles(std::int32_t pid);

  void AddChild(std::int32_t parent, std::int32_t child);
  void RemoveProcess(std::int32_t pid);
  [[nodiscard]] std::vector<std::int32_t> Processes() const;

  // At the entry of the condition's function, the stack pointed at `offset` in this file.
  void AddCaller(std::int32_t pid, const File& file, const std::string& path, std::uint64_t offset,
                 std::size_t condition);

  // Lets go of what processes that have exited hold, once their children can do without.
  void CloseRetired();

  // Of calls that may have been missed: in files that got their probes late, or where inlined.
  std::vector<std::string> TakeNotices();
  void ForgetNewFiles() { new_files_.clear(); }

  // Fails, with a suggestion, if a function is in none of the files so far.
  [[nodiscard]] Result<> CheckAllFound() const;

  // Why a live process lacks a probe that it needs, if one does.
  [[nodiscard]] std::optional<Error> Shortcoming() const;

 private:
  using Clock = std::chrono::steady_clock;
  using FileKey = std::pair<dev_t, ino_t>;

  struct Probe {
    ProbeSites sites;
    std::size_t condition = 0;
    std::shared_ptr<Uprobe> placed;
  };

  // Holds the file open, so that its inode number is not used again.
  struct ProbedFile {
    File file;
    std::vector<Probe> probes;
    std::set<std::pair<std::uint64_t, std::size_t>> callers;  // Looked at: offset and condition.
    Quota::Lease lease;
  };

  struct Process {
    std::int32_t parent = 0;
    // With how many of the file's probes it has been given.
    std::map<FileKey, std::pair<std::shared_ptr<ProbedFile>, std::size_t>> files;
    std::vector<UniqueFd> events;  // After `files`, so as to be closed first.
    std::vector<Quota::Lease> leases;
    std::optional<Error> shortcoming;
  };

  struct Search {
    bool found = false;
    std::optional<Error> best_error;
    std::optional<FileKey> named_file;
    std::string inlined_in;
  };

  std::shared_ptr<ProbedFile> Examine(std::int32_t pid, const File& file, const std::string& path);
  void FindProbes(std::int32_t pid, const std::string& path, ProbedFile& file);
  void NoteMiss(std::size_t condition, const Error& error);
  void AttachWithAncestors(std::int32_t pid, const FileKey& key,
                           const std::shared_ptr<ProbedFile>& file);
  void Attach(std::int32_t pid, const FileKey& key, const std::shared_ptr<ProbedFile>& file);
  Result<> GiveToThreads(std::int32_t pid, const File& file, Probe& probe, Process& process);

  const std::vector<Condition>& conditions_;
  FileOpener& opener_;
  TriggerProbes* probes_;
  ProbeFinder& finder_;
  const std::shared_ptr<Quota> descriptors_;
  std::vector<Search> searches_;
  std::map<FileKey, std::weak_ptr<ProbedFile>> examined_;
  std::map<FileKey, std::int64_t> without_probes_;  // With their times of change.
  std::map<std::int32_t, Process> processes_;
  std::deque<std::pair<Clock::time_point, Process>> retired_;
  std::size_t event_count_ = 0;

  // Those that have got probes in a process that had not inherited them, each after its pid.
  std::vector<std::pair<std::int32_t, std::string>> new_files_;
  std::set<std::string> told_of_files_;
  std::set<std::string> told_of_inlining_;
};

}  // namespace auxreel
