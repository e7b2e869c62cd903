// What the CallTracker keeps for each thread. For its own files only.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "decoder/analysis/call_tracker.h"

namespace auxreel {

struct TracedThread {
  enum class State {
    kNew,
    kTracing,
    kPaused,       // Its trace has ended.
    kSwitchedOut,  // Its CPU's trace has gone on with another thread.
    kLost,
  };

  struct Queued {
    CallStep step;               // Without `code`, its branch is only to be passed on.
    std::uint64_t instructions;  // From `now` up to and with this branch.
  };

  TracedThread(ThreadInfo who, StackObserverFactory& observers, const Routine& untraced_callers,
               StackDoubts& doubts)
      : info(std::move(who)),
        calls(info, observers, untraced_callers, doubts),
        space{.pid = info.pid} {}

  [[nodiscard]] bool idle() const { return info.tid == 0; }
  [[nodiscard]] bool away() const {
    return state == State::kPaused || state == State::kSwitchedOut;
  }
  [[nodiscard]] bool in_kernel() const { return IsKernelAddress(position); }

  [[nodiscard]] std::uint64_t turn() const { return go ? go->turn() : calls.turn(); }
  void Pass(const Branch& branch) const { go ? go->Pass(branch) : calls.Pass(branch); }

  ThreadInfo info;
  ShadowStack calls;
  std::unique_ptr<GoThread> go;  // If it is set, it has the stacks, and `calls` is empty.
  CodeNumbers space;
  State state = State::kNew;
  TraceCoverage::Cpu* cpu = nullptr;
  std::uint64_t position = 0;  // Where the last branch went.
  bool halted = false;         // An idle task, in the code that puts its CPU to sleep.
  bool exited = false;         // By its record, which comes while it still runs.
  bool dead = false;           // It is leaving its CPU for the last time.

  Activity scheduled = Activity::kRunning;  // What the scheduler's records last said.
  PerfTime scheduled_since;
  int switches_unseen = 0;  // Records of a switch out, less those in its trace. Either comes first.

  PerfTime now;          // As far as the observers have been told.
  PerfTime packet_time;  // That of the branches which wait for the next packet.

  // Those branches: first the ones that have their names, then plain ones as they came.
  std::vector<Queued> queue;
  std::vector<Branch> held;
  std::uint64_t instructions_before_held = 0;  // Both since `now`.
  std::uint64_t instructions = 0;
};

}  // namespace auxreel
