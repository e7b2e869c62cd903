#include "kernel-iface/capture/target.h"

#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>

#include <fmt/ranges.h>

#include "base/escape.h"
#include "kernel-iface/procfs/cgroups.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxListed = 8;

}  // namespace

Result<Target> Target::Resolve(const CaptureSpec& spec, const KernelSourceOptions& options,
                               Scope scope, std::optional<pid_t> command, const Procfs& procfs) {
  Target target(options, scope, procfs);
  target.outsiders_ = {getpid(), options.reader_pid, command.value_or(0)};
  for (const std::int32_t pid : spec.pids) AUXREEL_TRY(target.AddTask(pid, true));
  for (const std::int32_t tid : spec.tids) AUXREEL_TRY(target.AddTask(tid, false));
  target.TellOfRestOfServices();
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
  return {};
}

// A worker's parent and siblings, and what has been daemonized, are nobody's descendants.
void Target::TellOfRestOfServices() {
  std::set<std::string> services;
  for (const auto& [pid, process] : processes_) {
    if (process.whole) services.insert(ServiceCgroupOf(procfs_, pid));
  }
  // One that we run in ourselves, as that of a terminal or of cron, is no server.
  for (const std::int32_t pid : outsiders_) services.erase(ServiceCgroupOf(procfs_, pid));
  services.erase("");
  if (services.empty()) return;
  const Result<std::string> root = FindCgroupRoot(procfs_);
  if (!root) return;
  const std::vector<std::int32_t> ours = Processes();
  for (const std::string& service : services) {
    std::vector<std::int32_t> rest = ProcessesInCgroup(*root + service);
    std::erase_if(rest, [&](std::int32_t pid) { return std::ranges::count(ours, pid) > 0; });
    if (rest.empty()) continue;
    const std::string unit = TerminalText(service.substr(service.rfind('/') + 1));
    notices_.push_back(
        fmt::format("the target is part of {}, but does not include its {}; for all of it, add to "
                    "-p, or use {}",
                    unit, ListProcesses(rest),
                    service.starts_with("/system.slice/") ? "--unit " + unit
                                                          : "--cgroup " + TerminalText(service)));
  }
}

std::vector<std::int32_t> Target::Descendants() const {
  std::vector<std::int32_t> roots;
  for (const auto& [pid, process] : processes_) {
    if (process.whole) roots.push_back(pid);
  }
  if (roots.empty()) return {};
  std::vector<std::int32_t> family = procfs_.Family(std::move(roots), outsiders_);
  std::erase_if(family, [&](std::int32_t pid) {
    const auto named = processes_.find(pid);
    return named != processes_.end() && named->second.whole;
  });
  return family;
}

std::vector<Subject> Target::Threads() {
  std::vector<Subject> threads;
  const std::vector<std::int32_t> descendants =
      own_command_ ? std::vector<std::int32_t>() : Descendants();
  for (const auto& [pid, process] : processes_) {
    const bool whole = process.whole || std::ranges::count(descendants, pid) > 0;
    for (const std::int32_t tid : procfs_.ThreadsOf(pid)) {
      const bool named = whole || std::ranges::count(process.tids, tid) > 0;
      if (named || scope_ == Scope::kTasks) {
        threads.push_back({.tid = tid, .pid = pid, .follow = whole, .bystander = !named});
      }
    }
  }
  for (const std::int32_t pid : descendants) {
    if (processes_.contains(pid) || !MayRecord(pid)) continue;
    for (const std::int32_t tid : procfs_.ThreadsOf(pid)) {
      threads.push_back({.tid = tid, .pid = pid, .descendant = true});
    }
  }
  std::ranges::stable_sort(threads, {}, &Subject::bystander);
  return threads;
}

bool Target::MayRecord(std::int32_t pid) {
  if (left_out_.contains(pid)) return false;
  const Result<> allowed = options_->may_record ? options_->may_record(pid) : Result<>();
  if (!allowed) LeaveOut(pid, allowed.error());
  return allowed.has_value();
}

void Target::LeaveOut(std::int32_t pid, const Error& why) {
  // One that is on its way out is refused too, and has nothing more to show.
  const auto task = procfs_.Find(pid);
  if (!task || !task->has_memory || !left_out_.insert(pid).second) return;
  if (left_out_.size() <= kMaxListed) {
    notices_.push_back(
        fmt::format("the target's child process {} is left out: {}", pid, why.message));
  } else if (left_out_.size() == kMaxListed + 1) {
    notices_.emplace_back("more of the target's child processes are left out");
  }
}

std::vector<std::string> Target::TakeNotices() { return std::exchange(notices_, {}); }

std::vector<std::int32_t> Target::Processes() const {
  if (!cgroup_.empty()) return ProcessesInCgroup(cgroup_);
  if (scope_ == Scope::kCpus) return procfs_.Processes();
  std::vector<std::int32_t> pids = NamedProcesses();
  for (const std::int32_t pid : Descendants()) {
    if (!processes_.contains(pid)) pids.push_back(pid);
  }
  if (const auto owner = options_->owner) {
    // The files of a first thread that has exited are root's.
    std::erase_if(pids, [&](std::int32_t pid) {
      return std::ranges::none_of(procfs_.ThreadsOf(pid),
                                  [&](std::int32_t tid) { return procfs_.OwnerOf(tid) == owner; });
    });
  }
  return pids;
}

std::vector<std::int32_t> Target::NamedProcesses() const {
  std::vector<std::int32_t> pids;
  pids.reserve(processes_.size());
  for (const auto& [pid, process] : processes_) pids.push_back(pid);
  return pids;
}

std::string ListProcesses(const std::vector<std::int32_t>& pids) {
  if (pids.size() == 1) return fmt::format("process {}", pids.front());
  const std::size_t first = std::min(pids.size() - 1, kMaxListed);
  const std::size_t rest = pids.size() - first;
  return fmt::format("processes {} and {}", fmt::join(std::span(pids).first(first), ", "),
                     rest == 1 ? std::to_string(pids.back()) : fmt::format("{} more", rest));
}

}  // namespace auxreel
