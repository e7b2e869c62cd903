// Turns branches into calls with times, thread by thread. It is best given every branch: with only
// calls and returns, a tail call shows late. Calls between two timing packets are spread over the
// interval by their instruction counts, so observers hear of them when the next packet has come.
// A jump within a function only counts instructions, so the decoder may leave those out.
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "decoder/analysis/call_targets.h"
#include "decoder/analysis/go_thread.h"
#include "decoder/analysis/shadow_stack.h"
#include "decoder/analysis/stack_observer.h"
#include "decoder/analysis/switch_handover.h"
#include "decoder/analysis/thread_states.h"
#include "decoder/analysis/time_range.h"
#include "decoder/resolve/symbolizer.h"
#include "proto/event/events.h"

namespace auxreel {

struct TracedThread;

// How much of the threads' time the call stacks account for.
struct TraceCoverage {
  struct Cpu {
    PerfTime first;
    PerfTime last;
    std::uint64_t traced = 0;
    PerfTime busy_until;  // An estimate may have taken the last thread past its last branch.
  };

  std::uint64_t branches = 0;      // That the decoder gave.
  std::uint64_t instructions = 0;  // Known only from raw trace; a file of branches lacks them.
  bool timeless = false;           // The trace has no times.
  bool times_ignored = false;      // As for --cost instructions.
  Spent spent;
  std::uint64_t lost = 0;  // From where a thread's trace broke off to where it went on.
  std::uint64_t idle = 0;  // The CPUs slept. It is no thread's time, and not in `spent`.
  bool has_jumps = false;  // As opposed to only calls and returns.
  StackDoubts doubts;
  std::map<std::int32_t, Cpu> cpus;

  // Each instruction then counts as a nanosecond, and nothing else takes time.
  [[nodiscard]] bool counts_instructions() const { return timeless || times_ignored; }
};

// The name of a thread as of a time, or something that stands for it.
std::string ThreadName(const TaskTable& tasks, std::int32_t tid, PerfTime time);

// The sample of a branch, as one.
Branch BranchOf(const SampleEvent& event, Symbolizer& symbols);

class CallTracker final : public EventSink {
 public:
  struct Options {
    bool careful = false;        // No shortcut for plain branches. The result is the same.
    bool every_branch = false;   // For StackObserver::Pass().
    bool raw_has_jumps = false;  // It is known that raw trace is decoded with the letter b.

    // If it is set, each thread's clock counts its instructions, whatever times the trace has. What
    // runs within this range of the trace's times is within kCounted on that clock.
    const TimeRange* counted = nullptr;
  };
  static constexpr TimeRange kCounted{{std::uint64_t{1} << 62}, {(std::uint64_t{1} << 63) - 1}};

  CallTracker(const TaskTable& tasks, Symbolizer& symbols, Routines& routines,
              StackObserverFactory& observers);
  ~CallTracker() override;

  // Before the first event.
  void set_options(const Options& options);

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

  // For a process of which some branches are not given.
  void Skip(std::int32_t pid) { go_.Skip(pid); }

  // Whether some thread has yet to show what it did up to `time`.
  [[nodiscard]] bool IsBehind(PerfTime time) const;

  // No more will be read, though the recording goes on. Threads that are away stay so until `time`.
  void StopAt(PerfTime time);

  // Ends the calls that are still open.
  Result<> Finish(const LossLedger& ledger) override;

  [[nodiscard]] const TraceCoverage& coverage() const { return coverage_; }

 private:
  using Thread = TracedThread;

  // More steps than this without a timing packet are timed by estimate.
  static constexpr std::size_t kMaxQueued = 1 << 15;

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
  [[nodiscard]] PerfTime IntervalEnd(const Thread& thread) const;
  void StartInterval(Thread& thread, PerfTime packet_time) const;
  void PassTime(Thread& thread, PerfTime until, std::span<const Branch> latest = {});
  void PassIdleTime(Thread& thread, PerfTime until);
  void Begin(Thread& thread, const Branch& branch);
  bool InOneFunction(Thread& thread, std::uint64_t a, std::uint64_t b, PerfTime time);
  bool IsStep(Thread& thread, const Branch& branch);
  CallStep StepOf(Thread& thread, const Branch& branch, bool guessed = false);
  void Spread(Thread& thread, PerfTime until, std::span<const Branch> latest = {});
  void Settle(Thread& thread);
  void Take(Thread& thread, const CallStep& step, PerfTime time);
  void Advance(Thread& thread, Activity activity, PerfTime until);
  void Account(Thread& thread, Activity activity, PerfTime until);
  void Cut(Thread* thread);
  void Close(Thread* thread);

  // In call_tracker_plain.cc.
  [[nodiscard]] bool RunsPlainly(const Thread& thread) const;
  std::size_t AddPlain(Thread& thread, std::span<const Branch> branches);
  void QueueHeld(Thread& thread);
  void TakePlain(Thread& thread, std::span<const Branch> branches, Progress& progress);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  CallTargets targets_;
  StackObserverFactory& observers_;
  const Routine& untraced_callers_;
  SwitchHandover handover_;
  GoProcesses go_;

  Options options_;
  bool has_samples_ = false;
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
