#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/result.h"
#include "daemon/triggers/condition.h"
#include "decoder/code/image_store.h"
#include "kernel-iface/bpf/trigger_probes.h"

namespace auxreel {

// Finds the functions of conditions in the files of watched processes, and keeps uprobes on them.
// A probe is for one process, so that no other that maps the file is touched. Owned by one thread.
class FunctionProbes {
 public:
  using File = SharedFd;

  static constexpr std::size_t kMaxProbes = 400;

  // Without `probes` it only looks the functions up.
  FunctionProbes(const std::vector<Condition>& conditions, FileOpener& opener,
                 TriggerProbes* probes);

  // Process `pid` maps this file, or is about to.
  void AddFile(std::int32_t pid, const File& file, const std::string& path);

  // The files that conditions name themselves.
  Result<> AddNamedFiles(std::int32_t pid);

  void AddChild(std::int32_t parent, std::int32_t child);
  void RemoveProcess(std::int32_t pid);

  // A call of the condition's function came from just before `offset` in this file.
  void AddCaller(std::int32_t pid, const File& file, std::uint64_t offset, std::size_t condition);

  // Fails, with a suggestion, if a function is in none of the files so far.
  [[nodiscard]] Result<> CheckAllFound() const;

  // Why a live process lacks a probe that it needs, if one does.
  [[nodiscard]] std::optional<Error> Shortcoming() const;

 private:
  using Site = std::tuple<std::uint64_t, TriggerProbes::Site, std::size_t>;  // Offset, condition.
  using FileKey = std::pair<dev_t, ino_t>;

  // Holds the file open, so that its inode number is not used again.
  struct Sites {
    File file;
    std::vector<Site> sites;
  };

  struct Process {
    std::map<FileKey, std::shared_ptr<Sites>> files;
    std::map<std::pair<FileKey, Site>, TriggerProbes::Probe> probes;
    std::optional<Error> shortcoming;
  };

  struct Search {
    bool found = false;
    std::optional<Error> best_error;
    std::optional<FileKey> named_file;
  };

  std::shared_ptr<Sites> SitesIn(std::int32_t pid, const File& file, const std::string& path);
  void NoteMiss(std::size_t condition, const Error& error);
  void Attach(std::int32_t pid, const FileKey& key, const std::shared_ptr<Sites>& sites);

  const std::vector<Condition>& conditions_;
  FileOpener& opener_;
  TriggerProbes* probes_;
  std::vector<Search> searches_;
  std::map<FileKey, std::weak_ptr<Sites>> searched_;
  std::map<FileKey, std::int64_t> without_sites_;  // With their times of change.
  std::map<std::int32_t, Process> processes_;
  std::size_t probe_count_ = 0;
};

}  // namespace auxreel
