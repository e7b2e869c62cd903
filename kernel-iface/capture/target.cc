#include "kernel-iface/capture/target.h"

#include <algorithm>

#include "kernel-iface/procfs/cgroups.h"

namespace auxreel {

Result<Target> Target::Resolve(const CaptureSpec& spec, Scope scope, std::optional<pid_t> command,
                               const Procfs& procfs) {
  Target target(scope, procfs);
  for (const std::int32_t pid : spec.pids) AUXREEL_TRY(target.AddTask(pid, true));
  for (const std::int32_t tid : spec.tids) AUXREEL_TRY(target.AddTask(tid, false));
  if (scope != Scope::kCpus && target.processes_.empty()) {
    target.own_command_ = true;
    AUXREEL_TRY(target.AddTask(command.value_or(0), true));
  }
  if (!spec.cgroup.empty() || !spec.unit.empty()) {
    AUXREEL_ASSIGN(const std::string root, FindCgroupRoot(procfs));
    AUXREEL_ASSIGN(target.cgroup_, spec.unit.empty() ? FindCgroup(root, spec.cgroup)
                                                     : FindUnitCgroup(root, spec.unit));
  }
  return target;
}

Result<> Target::AddTask(std::int32_t tid, bool whole_process) {
  const auto task = procfs_.Find(tid);
  if (!task || (task->zombie && (!whole_process || procfs_.ThreadsOf(tid).size() <= 1))) {
    return Failure(
        Error{.message = fmt::format("there is no {} {}{}.\nFind a running one with '{}'.",
                                     whole_process ? "process" : "thread", tid,
                                     task ? " any more: it has exited" : "",
                                     whole_process ? "pgrep NAME" : "ps -L -p PID"),
              .errnum = ESRCH});
  }
  Process& process = processes_[task->pid];
  process.whole |= whole_process;
  process.tids.push_back(tid);
  process.owner = procfs_.OwnerOf(tid);
  return {};
}

std::vector<Subject> Target::Threads() const {
  std::vector<Subject> threads;
  for (const auto& [pid, process] : processes_) {
    for (const std::int32_t tid : procfs_.ThreadsOf(pid)) {
      const bool named = process.whole || std::ranges::count(process.tids, tid) > 0;
      if (named || scope_ == Scope::kTasks) {
        threads.push_back({.tid = tid, .follow = process.whole, .bystander = !named});
      }
    }
  }
  std::ranges::stable_sort(threads, {}, &Subject::bystander);
  return threads;
}

std::vector<std::int32_t> Target::Processes() const {
  // Until its exec, our own command is a copy of us. From then on the kernel tells all.
  if (own_command_) return {};
  if (!cgroup_.empty()) return ProcessesInCgroup(cgroup_);
  if (scope_ == Scope::kCpus) return procfs_.Processes();
  std::vector<std::int32_t> pids;
  pids.reserve(processes_.size());
  for (const auto& [pid, process] : processes_) pids.push_back(pid);
  return pids;
}

std::vector<std::int32_t> Target::ProcessesNow(bool same_owner) const {
  if (scope_ == Scope::kCpus) return Processes();
  std::vector<std::int32_t> pids;
  for (const auto& [pid, process] : processes_) {
    const bool follows = process.whole && scope_ == Scope::kTasks;
    for (const std::int32_t member : follows ? procfs_.Family({pid}) : std::vector{pid}) {
      if (!same_owner || procfs_.OwnerOf(member) == process.owner) pids.push_back(member);
    }
  }
  return pids;
}

}  // namespace auxreel
