#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "decoder/analysis/call_tracker.h"
#include "decoder/analysis/coverage.h"
#include "decoder/analysis/thread_states.h"
#include "decoder/pipeline/filter.h"
#include "decoder/resolve/source_lines.h"

namespace auxreel {

struct TimeRange {
  PerfTime from;
  PerfTime to = kEndOfTime;

  [[nodiscard]] bool Holds(PerfTime time) const { return from <= time && time <= to; }
  [[nodiscard]] PerfTime Clamp(PerfTime time) const { return std::clamp(time, from, to); }
  [[nodiscard]] std::uint64_t Overlap(PerfTime start, PerfTime end) const {
    return Clamp(end).ns - Clamp(start).ns;
  }
};

struct ViewOptions {
  // Since the recording's first event.
  std::optional<std::chrono::nanoseconds> from;
  std::optional<std::chrono::nanoseconds> to;

  // --dso and --symbol. They select from the result, since call stacks need every branch.
  EventFilter code;

  // --pid, --tid and --comm. A thread's states are also told by the events of others.
  EventFilter threads;

  // For the stacks of samples.
  bool inlined = false;
  bool srcline = false;

  // These need a trace.
  bool wall = false;
  bool itrace = false;
};

// Whether --dso and --symbol let a frame through. A label goes with the function below it.
struct Selection {
  bool taken = false;
  std::string_view dso;
};

// The label for the callers that a sample lacks.
inline constexpr std::string_view kCutStack = "[cut stack]";

// What all views start from: the calls and states of threads, the stacks of samples, and a count of
// what they cover.
class View : public EventSink, protected StackObserverFactory, protected ThreadStates::Listener {
 public:
  View(const TaskTable& tasks, Symbolizer& symbols, ViewOptions options);

  void OnSession(const Session& session) final;
  void OnSideband(const SidebandEvent& event) final;
  void OnSample(const SampleEvent& event) final;
  void OnBranches(const BranchRun& run) final;
  void OnGap(const Gap& gap) override;

  // Both fail as soon as it is plain that an option cannot apply to this input.
  Result<> Flush() override { return CheckOptions(/*ended=*/false); }
  Result<> Finish(const LossLedger& summary) override;

  [[nodiscard]] Coverage coverage() const;
  [[nodiscard]] const Routines& routines() const { return routines_; }

  // `caller` is that of the frame below; for an outermost frame, the default.
  [[nodiscard]] Selection Select(const Routine& routine, const Selection& caller) const;

 protected:
  // Any selected sample but a branch.
  virtual void OnOtherSample(const SampleEvent& /*event*/) {}

  void OnInterval(const ThreadInterval& interval) override;
  void OnChange(std::int32_t tid, Activity activity, PerfTime since) final {
    calls_.OnChange(tid, activity, since);
  }

  // Whether --pid, --tid and --comm let a thread through. Its process is looked up if not given.
  [[nodiscard]] bool Selects(const SampleId& id) const;

  // Whether it shows threads as blocked and waiting even without a trace.
  [[nodiscard]] virtual bool ShowsStates() const { return false; }

  // Outermost first; one that was cut starts with kCutStack. Valid until the next call.
  std::span<const Routine* const> StackOf(const SampleEvent& event);

  void NoteTreeLimit() { coverage_.tree_limit = true; }

  // Makes the recording last at least until `time`.
  void Reach(PerfTime time) { coverage_.last = std::max(coverage_.last, time); }

  // --from and --to. Known from the first event on.
  [[nodiscard]] const TimeRange& range() const { return range_; }

  [[nodiscard]] const Session& session() const { return *session_; }
  [[nodiscard]] const TaskTable& tasks() const { return tasks_; }
  [[nodiscard]] const ThreadStates& states() const { return states_; }
  Symbolizer& symbols() { return symbols_; }
  const Routine& RoutineOf(const Function& function) { return routines_.Of(function); }
  const Routine& Label(std::string_view text) { return routines_.Label(text); }

 private:
  [[nodiscard]] Result<> CheckOptions(bool ended) const;
  void Saw(PerfTime time);
  void PushFrame(const Sample& sample, std::uint64_t address);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  ViewOptions options_;
  const Session* session_ = nullptr;
  Routines routines_;
  SourceLines source_lines_;
  ThreadStates states_;
  CallTracker calls_;
  Coverage coverage_;
  TimeRange range_;
  bool may_have_branches_ = false;
  bool has_timeless_samples_ = false;
  std::optional<std::string> other_cpus_;
  std::uint64_t unwoken_sleeps_ = 0;
  std::uint64_t lineless_samples_ = 0;
  std::vector<const Routine*> stack_;
};

// Whether an event's period is in nanoseconds.
bool IsClock(const Attr& attr);

// Whether `wanted`, as a user would write it, names `routine`.
bool IsNamed(const Routine& routine, std::string_view wanted);

}  // namespace auxreel
