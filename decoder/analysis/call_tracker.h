// Turns branches into calls with times, thread by thread. It is best given every branch: with only
// calls and returns, a tail call shows late. Calls between two timing packets are spread over the
// interval by their instruction counts, so observers hear of them when the next packet has come.
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "decoder/analysis/shadow_stack.h"
#include "decoder/analysis/stack_observer.h"
#include "decoder/analysis/switch_handover.h"
#include "decoder/analysis/thread_states.h"
#include "decoder/resolve/symbolizer.h"
#include "proto/event/events.h"

namespace auxreel {

// How much of the threads' time the call stacks account for.
struct TraceCoverage {
  struct Cpu {
    PerfTime first;
    PerfTime last;
    std::uint64_t traced = 0;
    PerfTime busy_until;  // An estimate may have taken the last thread past its last branch.
  };

  std::uint64_t branches = 0;
  bool timeless = false;  // The trace has no times, so each instruction counts as a nanosecond.
  Spent spent;
  std::uint64_t lost = 0;  // From where a thread's trace broke off to where it went on.
  std::uint64_t idle = 0;  // The CPUs slept. It is no thread's time, and not in `spent`.
  bool has_jumps = false;  // As opposed to only calls and returns.
  StackDoubts doubts;
  std::map<std::int32_t, Cpu> cpus;
};

// The name of a thread as of a time, or something that stands for it.
std::string ThreadName(const TaskTable& tasks, std::int32_t tid, PerfTime time);

class CallTracker final : public EventSink {
 public:
  CallTracker(const TaskTable& tasks, Symbolizer& symbols, Routines& routines,
              StackObserverFactory& observers);
  ~CallTracker() override;

  void OnSession(const Session& session) override;
  void OnSideband(const SidebandEvent& event) override;
  void OnSample(const SampleEvent& event) override;  // Only for a branch.
  void OnBranches(const BranchRun& run) override;
  void OnGap(const Gap& gap) override;

  // From ThreadStates.
  void OnChange(std::int32_t tid, Activity activity, PerfTime since);
  void OnInterval(const ThreadInterval& interval);

  // For a thread whose further branches will not be given.
  void Forget(std::int32_t tid);

  // Ends the calls that are still open.
  Result<> Finish(const LossLedger& ledger) override;

  [[nodiscard]] const TraceCoverage& coverage() const { return coverage_; }

 private:
  struct Thread;

  struct Cpu {
    std::int64_t thread = -1;  // The key of the one that last had trace here.
    bool untraced = false;     // Threads may be running here without trace.
  };

  Thread& ThreadOf(const BranchRun& run);
  Cpu& CpuOf(std::int32_t cpu);
  Thread* Find(std::int64_t key);

  void OnComm(const CommRecord& comm);
  void OnExit(std::int32_t tid);
  void OnSwitch(const SwitchRecord& change, const SampleId& id);

  void Follow(const BranchRun& run);
  void TakeCpu(Thread& thread, const BranchRun& run);
  void SwitchOut(Thread& thread);
  void ComeBack(Thread& thread, PerfTime time);
  void Add(Thread& thread, const Branch& branch);
  void PassTime(Thread& thread, PerfTime until);
  void PassIdleTime(Thread& thread, PerfTime until);
  void Begin(Thread& thread, const Branch& branch);
  void Queue(Thread& thread, const Branch& branch, const Symbol& target, bool guessed = false);
  void Spread(Thread& thread, PerfTime until);
  void Settle(Thread& thread);
  void Advance(Thread& thread, Activity activity, PerfTime until);
  void Cut(Thread* thread);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  Routines& routines_;
  StackObserverFactory& observers_;
  const Routine& untraced_callers_;
  SwitchHandover handover_;

  bool starts_untraced_ = false;  // Each CPU's trace begins whenever its ring reaches back to.
  bool whole_cpus_ = false;       // Their trace goes on through every switch and exit.
  std::map<std::int64_t, std::unique_ptr<Thread>> threads_;
  std::map<std::int32_t, Cpu> cpus_;
  TraceCoverage coverage_;

  // Over the intervals that had a time at both ends. The ratio stands in where one has not.
  double timed_ns_ = 1;
  double timed_instructions_ = 3;
};

}  // namespace auxreel
