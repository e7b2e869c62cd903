// Gives a task the first branches of its turn, where only the record of its switch in names it. The
// decoder goes by that record's time, some hundred branches late, so those are held back here until
// the name is known. It happens in three ways:
//
// - A task's tracing starts before the record is written (__perf_event_task_sched_in()).
// - Between two tasks with inherited events the kernel leaves tracing on (context_equiv()).
// - A cgroup's tracing starts in the task that leaves, after its record (perf_cgroup_switch()).
//
// Any other switch is named in time, and passes through. Owned by one thread.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "decoder/trace/task_table.h"
#include "proto/event/events.h"

namespace auxreel {

class SwitchHandover {
 public:
  using Deliver = std::function<void(const BranchRun&)>;

  SwitchHandover(const TaskTable& tasks, Deliver deliver)
      : tasks_(tasks), deliver_(std::move(deliver)) {}

  // All of these switches are in the kernel, so without its trace nothing is held back.
  void set_traces_kernel(bool traces) { traces_kernel_ = traces; }

  void OnSideband(const Sideband& sideband);
  void OnBranches(BranchRun run);

  // Gives up waiting: on one CPU, or with -1 on all.
  void Drop(std::int32_t cpu);

  // Of __switch_to, or 0. Asking reads the kernel's symbols.
  std::uint64_t SwitchAddress();

 private:
  struct Waiting {
    std::int32_t previous = -1;
    bool from_outside = false;  // A cgroup's trace began, under whichever id.
    std::optional<std::int32_t> next;
    std::vector<Branch> branches;
  };

  bool Hold(const BranchRun& run);
  void Keep(std::span<const Branch> branches, Waiting& waiting);
  bool SwitchesTask(const Branch& branch);

  const TaskTable& tasks_;
  Deliver deliver_;
  bool traces_kernel_ = true;
  SwitchSource records_ = SwitchSource::kNone;
  std::optional<std::uint64_t> switch_address_;  // Looked up once the trace is in the kernel.
  std::map<std::int32_t, Waiting> waiting_;      // By CPU.
  std::map<std::int32_t, std::int32_t> left_;    // The task that left a CPU, until one comes.
};

}  // namespace auxreel
