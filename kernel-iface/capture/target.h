#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "kernel-iface/capture/plan.h"

namespace auxreel {

// Something that events are opened on: a thread, or with tid -1 a CPU.
struct Subject {
  std::int32_t tid = -1;
  int cgroup_fd = -1;      // Narrows a CPU.
  bool follow = true;      // Its new threads and children too.
  bool bystander = false;  // Only its maps matter: it shares them with a thread that -t names.
  bool late = false;       // It started while we attached, so it may have inherited events already.
};

// What a spec's target stands for on this host, as it changes.
class Target {
 public:
  // `command` is the process that we forked, if any.
  static Result<Target> Resolve(const CaptureSpec& spec, Scope scope, std::optional<pid_t> command,
                                const Procfs& procfs);

  // The threads that there are now, bystanders last. None if the target is CPUs.
  [[nodiscard]] std::vector<Subject> Threads() const;

  // The processes whose names and maps a reader needs at the start.
  [[nodiscard]] std::vector<std::int32_t> Processes() const;

  // The same later on, with the children that they have had. With `same_owner`, those that have
  // become another user's are left out, as the kernel stops recording them.
  [[nodiscard]] std::vector<std::int32_t> ProcessesNow(bool same_owner) const;

  // The cgroup's folder, or empty.
  [[nodiscard]] const std::string& cgroup() const { return cgroup_; }

 private:
  Target(Scope scope, const Procfs& procfs) : scope_(scope), procfs_(procfs) {}

  Result<> AddTask(std::int32_t tid, bool whole_process);

  struct Process {
    bool whole = false;
    std::vector<std::int32_t> tids;
    std::optional<uid_t> owner;
  };

  Scope scope_;
  Procfs procfs_;
  bool own_command_ = false;
  std::map<std::int32_t, Process> processes_;
  std::string cgroup_;
};

}  // namespace auxreel
