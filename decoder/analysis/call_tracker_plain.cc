// The CallTracker's way with plain branches: near calls, returns and jumps, of a thread that simply
// runs. They are only counted until the next timing packet gives their pace, and then go to the
// stack as they are, many at a time. Any other branch first has those before it queued by Add()'s
// rules, so the result is always that of Add() alone.

#include <algorithm>
#include <utility>

#include "decoder/analysis/traced_thread.h"

namespace auxreel {
namespace {

constexpr unsigned kNotPlain = branch_flag::kSyscall | branch_flag::kAsync |
                               branch_flag::kInterrupt | branch_flag::kTraceBegin |
                               branch_flag::kTraceEnd;

// As a rule.
constexpr unsigned kNeedsNoTarget = branch_flag::kReturn | branch_flag::kConditional;

}  // namespace

bool CallTracker::RunsPlainly(const Thread& thread) const {
  return !options_.careful && thread.state == Thread::State::kTracing && !thread.idle() &&
         coverage_.has_jumps;
}

// Returns how many it took.
std::size_t CallTracker::AddPlain(Thread& thread, std::span<const Branch> branches) {
  const std::size_t waiting = std::min(thread.queue.size() + thread.held.size() + 1, kMaxQueued);
  // In the queue, a branch may take two places.
  branches = branches.first(std::min(branches.size(), (kMaxQueued - waiting) / 2));
  const std::uint64_t switch_address = thread.in_kernel() ? handover_.SwitchAddress() : 0;
  if (thread.held.empty()) thread.instructions_before_held = thread.instructions;

  const Branch* first = branches.data();  // Of those that wait.
  const Branch* at = first;
  std::uint64_t instructions = thread.instructions;
  PerfTime interval_end = IntervalEnd(thread);
  CallTargets::Known targets = targets_.Near(thread.space, thread.position);
  for (const Branch* const end = at + branches.size(); at != end;) {
    if ((at->flags & kNotPlain) != 0 || at->to == switch_address) [[unlikely]]
      break;
    // The decoder has had the caches since the stack last looked this up.
    targets.Prefetch(at->to & -static_cast<std::uint64_t>((at->flags & kNeedsNoTarget) == 0));
    if (at->time <= interval_end) [[likely]] {
      instructions += at++->instructions;
      continue;
    }
    if (options_.counted != nullptr) break;  // At an edge of the range, the clock jumps.
    thread.instructions = std::exchange(instructions, 0) + at->instructions;
    const PerfTime until = at++->time;
    PassTime(thread, until, {std::exchange(first, at), at});
    interval_end = until;
    targets = targets_.Near(thread.space, thread.position);
  }
  if (at == branches.data()) return 0;

  thread.instructions = instructions;
  if (at[-1].to != 0) thread.position = at[-1].to;
  if (coverage_.counts_instructions()) {
    Spread(thread, {thread.now.ns + instructions}, {first, at});
  } else {
    thread.held.insert(thread.held.end(), first, at);
  }
  return static_cast<std::size_t>(at - branches.data());
}

void CallTracker::QueueHeld(Thread& thread) {
  std::uint64_t instructions = thread.instructions_before_held;
  for (const Branch& branch : thread.held) {
    instructions += branch.instructions;
    if (options_.every_branch) thread.queue.push_back({{branch}, instructions});
    if (IsStep(thread, branch)) thread.queue.push_back({StepOf(thread, branch), instructions});
  }
  thread.held.clear();
}

void CallTracker::TakePlain(Thread& thread, std::span<const Branch> branches, Progress& progress) {
  while (!branches.empty()) {
    progress.told = thread.now;
    branches = branches.subspan(
        thread.calls.TakePlain(branches, targets_.Near(thread.space, branches.front().to),
                               options_.every_branch, progress));
    Account(thread, Activity::kRunning, progress.told);
    if (branches.empty()) return;

    const Branch& branch = branches.front();
    progress.instructions += branch.instructions;
    if (options_.every_branch) thread.Pass(branch);
    if (IsStep(thread, branch)) {
      Take(thread, StepOf(thread, branch), progress.pace.After(progress.instructions));
    }
    branches = branches.subspan(1);
  }
}

}  // namespace auxreel
