#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/event/probe_sites.h"

// Uprobes that a process hands down to its children.
//
// The kernel puts a uprobe only into address spaces that have a perf event on it, so a child has it
// from its first instruction only if it inherits such an event. Those of the `uprobe` PMU must
// never be inherited: the kernel would look for the file's path in the memory of the program that
// forks, and fail the fork. So the probes are defined by name, in tracefs.
namespace auxreel {

// The kernel's list of named uprobes, through a mount of tracefs that no other process sees.
class UprobeList {
 public:
  // Also removes the definitions that a killed recorder has left behind.
  static Result<std::shared_ptr<const UprobeList>> Open();

 private:
  friend class Uprobe;

  [[nodiscard]] Result<std::uint64_t> Define(const std::string& name, int file,
                                             std::span<const ProbePlace> places) const;
  void Remove(std::string_view name) const;
  void RemoveUnused() const;

  UniqueFd tracefs_;
  UniqueFd list_;
};

// Runs one BPF program at some places of one file, in the processes that it has been given to.
class Uprobe {
 public:
  struct Handler {
    int program = -1;
    std::uint64_t cookie = 0;
  };

  // It is live in the process of `tid` when this returns. ESRCH if that thread is gone.
  static Result<std::shared_ptr<Uprobe>> Place(std::shared_ptr<const UprobeList> list, int file,
                                               std::span<const ProbePlace> places, Handler handler,
                                               std::int32_t tid);

  Uprobe(const Uprobe&) = delete;
  Uprobe& operator=(const Uprobe&) = delete;
  ~Uprobe();

  // Gives it to the thread's process and to all that the thread starts, for as long as what is
  // added to `events` stays open. They must be closed before this is destroyed.
  Result<> GiveTo(std::int32_t tid, std::vector<UniqueFd>& events) const;

 private:
  explicit Uprobe(std::shared_ptr<const UprobeList> list);

  const std::shared_ptr<const UprobeList> list_;
  const std::string name_;
  std::uint64_t id_ = 0;
  UniqueFd link_;
};

}  // namespace auxreel
