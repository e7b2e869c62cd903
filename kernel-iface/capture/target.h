// From -p, -t, a cgroup or a command to the threads and CPUs that events are opened on.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/result.h"
#include "kernel-iface/capture/plan.h"

namespace auxreel {

// Something that events are opened on: a thread, or with tid -1 a CPU.
struct Subject {
  std::int32_t tid = -1;
  std::int32_t pid = -1;
  int cgroup_fd = -1;      // Narrows a CPU.
  bool follow = true;      // Its new threads and children too.
  bool bystander = false;  // Only its maps matter: it shares them with a thread that -t names.
  bool late = false;       // It started while we attached, so it may have inherited events already.
  bool descendant = false;  // Of a process that -p names. The recording can do without it.
};

// What a spec's target stands for on this host, as it changes. One thread at a time may call the
// methods that are not const; the others read nothing that those write.
class Target {
 public:
  // `command` is the process that we forked, if any. `options` must outlive the target.
  static Result<Target> Resolve(const CaptureSpec& spec, const KernelSourceOptions& options,
                                Scope scope, std::optional<pid_t> command, const Procfs& procfs);

  // The threads that there are now, of descendants too, bystanders last. None if the target is
  // CPUs.
  std::vector<Subject> Threads();

  // Gives up a descendant that cannot be recorded.
  void LeaveOut(std::int32_t pid, const Error& why);

  // Which processes that a user would count as part of the target are not, and how to get them.
  std::vector<std::string> TakeNotices();

  // The processes whose names and maps a reader needs. Those that are not `options.owner`'s any
  // more are left out.
  [[nodiscard]] std::vector<std::int32_t> Processes() const;

  // Those of -p and -t.
  [[nodiscard]] std::vector<std::int32_t> NamedProcesses() const;

  // Whether it is the command that we forked, with what that starts.
  [[nodiscard]] bool is_own_command() const { return own_command_; }

  // The cgroup's folder, or empty.
  [[nodiscard]] const std::string& cgroup() const { return cgroup_; }

 private:
  Target(const KernelSourceOptions& options, Scope scope, const Procfs& procfs)
      : options_(&options), scope_(scope), procfs_(procfs) {}

  Result<> AddTask(std::int32_t tid, bool whole_process);
  [[nodiscard]] std::vector<std::int32_t> Descendants() const;
  bool MayRecord(std::int32_t pid);
  void TellOfRestOfServices();

  struct Process {
    bool whole = false;
    std::vector<std::int32_t> tids;
  };

  const KernelSourceOptions* options_;
  Scope scope_;
  Procfs procfs_;
  bool own_command_ = false;
  std::map<std::int32_t, Process> processes_;
  std::set<std::int32_t> outsiders_;  // Never descendants: they would record their own reading.
  std::string cgroup_;

  std::set<std::int32_t> left_out_;
  std::vector<std::string> notices_;
};

// "process 7", or "processes 7, 8 and 9", with only the first few of many.
std::string ListProcesses(const std::vector<std::int32_t>& pids);

}  // namespace auxreel
