// Follows the call stacks and scheduler states of every thread, once, for any number of views:
//
//   Analysis analysis(reader.tasks(), reader.symbols(), reader.ledger(), options);
//   Profiler& profiler = analysis.Add<Profiler>();
//   ... deliver the events to `analysis`, and Finish() it ...
//   std::vector<Profile> profiles = profiler.Take(Weight::kCpu);
//
// Views give data, which decoder/output prints. The Analysis and its views belong to the thread
// that delivers the events, and results point into it for their names.
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "decoder/analysis/call_tracker.h"
#include "decoder/analysis/coverage.h"
#include "decoder/analysis/inline_splitter.h"
#include "decoder/analysis/thread_states.h"
#include "decoder/analysis/time_range.h"
#include "decoder/pipeline/code_counts.h"
#include "decoder/pipeline/filter.h"
#include "decoder/resolve/source_lines.h"

namespace auxreel {

struct DecodeOptions;

// Call stacks want every branch, and must hear of every gap.
inline constexpr std::string_view kViewItrace = "be";

// Makes the decoder report every gap, and resume after one as soon as it can.
void DecodeForCallStacks(DecodeOptions& decode);

// How much of a trace a view needs. Each is dearer than the one before.
enum class Detail {
  kCounts,       // How often each block ran.
  kCalls,        // Calls, returns, and jumps from one function to another.
  kEveryBranch,  // See StackObserver::Pass() and AnalysisListener::OnBranches().
};

struct ViewOptions {
  // Since the recording's first event.
  std::optional<std::chrono::nanoseconds> from;
  std::optional<std::chrono::nanoseconds> to;

  TimeRange window;  // --since and --until, on the recording's clock.

  // --dso and --symbol. They select from the result, since call stacks need every branch.
  EventFilter code;

  // --pid, --tid and --comm. A thread's states are also told by the events of others.
  EventFilter threads;

  bool inlined = false;
  bool srcline = false;  // For the stacks of samples.

  // These need a trace.
  bool wall = false;
  bool itrace = false;
  bool instructions = false;  // They are the cost, in place of time. It needs raw trace.

  bool children = true;  // Otherwise a profile needs no totals.
  bool careful = false;  // Every branch goes through the stacks' full rules, for comparing.
};

// Whether --dso and --symbol let a frame through. A label goes with the function below it.
struct Selection {
  bool taken = false;
  std::string_view dso;
};

// The label for the callers that a sample lacks.
inline constexpr std::string_view kCutStack = "[cut stack]";

// A view, as the Analysis sees it. It hears of each event after the Analysis has taken it in, but
// gets only the samples and branches of selected threads. A view that is also a
// StackObserverFactory is given the calls that the branches make, in place of the branches.
class AnalysisListener : public EventSink, public ThreadStates::Listener {
 public:
  // Whether it shows threads as blocked and waiting even without a trace.
  [[nodiscard]] virtual bool ShowsStates() const { return false; }

  // A StackObserverFactory gets calls anyway. Counts come only if the trace is raw, all of its time
  // is selected and no view needs more; otherwise calls or else all branches come in their place.
  [[nodiscard]] virtual std::optional<Detail> Needs() const { return std::nullopt; }
  [[nodiscard]] virtual bool WantsIndirectJumps() const { return false; }
  virtual void OnCounts(const CodeCounts& /*counts*/) {}

  // Whether its observers find a trace's inlined calls themselves, among the branches.
  [[nodiscard]] virtual bool FindsInlinedCalls() const { return false; }

  // Whether it needs the events from `time` on, which is past the range.
  [[nodiscard]] virtual bool Awaits(PerfTime /*time*/) const { return false; }
};

class Analysis final : public EventSink, StackObserverFactory, ThreadStates::Listener, CountSink {
 public:
  // The first three are those of the Reader that gives the events.
  Analysis(const TaskTable& tasks, Symbolizer& symbols, const LossLedger& ledger,
           ViewOptions options = {});

  // Makes a view that lives as long as this object. Call it before the first event.
  template <typename View, typename... Args>
  View& Add(Args&&... args) {
    auto owned = std::make_unique<View>(*this, std::forward<Args>(args)...);
    View& view = *owned;
    listeners_.push_back(std::move(owned));
    if constexpr (std::derived_from<View, StackObserverFactory>) {
      Serve(view, &view);
    } else {
      Serve(view, nullptr);
    }
    return view;
  }

  // Asks the decoder for no more than the views need, and to stop past the range. Call it after
  // Add(). It changes no result. `decode` then points to this object.
  void Configure(DecodeOptions& decode);

  void OnSession(const Session& session) override;
  void OnSideband(const SidebandEvent& event) override;
  void OnSample(const SampleEvent& event) override;
  void OnBranches(const BranchRun& run) override;
  void OnGap(const Gap& gap) override;

  // Both fail as soon as it is plain that an option cannot apply to this input.
  Result<> Flush() override;
  Result<> Finish(const LossLedger& ledger) override;

  [[nodiscard]] Coverage coverage() const;

  // The rest is for views.

  // `caller` is that of the frame below; for an outermost frame, the default.
  [[nodiscard]] Selection Select(const Routine& routine, const Selection& caller) const;

  // Whether --pid, --tid and --comm let a thread through. Its process is looked up if not given.
  [[nodiscard]] bool Selects(const SampleId& id) const;

  // Outermost first; one that was cut starts with kCutStack. Valid until the next call.
  std::span<const Routine* const> StackOf(const SampleEvent& event);

  // For each frame of that stack, the address that named it. Zero for a label.
  [[nodiscard]] std::span<const std::uint64_t> stack_addresses() const { return stack_addresses_; }

  void NoteTreeLimit() { coverage_.tree_limit = true; }

  // The notes of coverage() are then about what follows.
  void ClearNotes() {
    coverage_.tree_limit = false;
    unwoken_sleeps_ = lineless_samples_ = 0;
  }

  // Both make the recording last until `time`. Saw() also starts it there, if it has no event yet.
  void Reach(PerfTime time) { coverage_.last = std::max(coverage_.last, time); }
  void Saw(PerfTime time);

  [[nodiscard]] PerfTime last() const { return coverage_.last; }

  // --from and --to. Known from the first event on.
  [[nodiscard]] const TimeRange& range() const { return range_; }

  // The same on the clock that StackObservers are told, which may count instructions.
  [[nodiscard]] const TimeRange& stack_range() const {
    return options_.instructions ? CallTracker::kCounted : range_;
  }

  // A note, if the recording has the switches of only some of the host's CPUs.
  [[nodiscard]] const std::optional<std::string>& other_cpus() const { return other_cpus_; }

  [[nodiscard]] const ViewOptions& options() const { return options_; }
  [[nodiscard]] const Session& session() const { return session_; }
  [[nodiscard]] const TaskTable& tasks() const { return tasks_; }
  [[nodiscard]] const SchedEvents& sched() const { return sched_; }
  Symbolizer& symbols() { return symbols_; }
  InlinedCode& inlined_code() { return inlined_code_; }
  Routines& routines() { return routines_; }
  const Routine& Label(std::string_view text) { return routines_.Label(text); }

 private:
  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;
  void OnChange(std::int32_t tid, Activity activity, PerfTime since) override;
  void OnInterval(const ThreadInterval& interval) override;
  void OnWakeup(const Sample& waker, std::int32_t woken_tid) override;
  [[nodiscard]] bool WantsIndirectJumps() const override;
  bool Takes(std::int32_t pid, std::int32_t tid, PerfTime time) override;
  void OnCounts(const CodeCounts& counts) override;

  void Serve(AnalysisListener& view, StackObserverFactory* stacks);
  bool Reads(PerfTime time);
  [[nodiscard]] const TraceCoverage& trace_coverage() const;  // Of the counts, or of the stacks.
  [[nodiscard]] Result<> CheckOptions(bool ended) const;
  void PushFrame(const Sample& sample, std::uint64_t address);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  const LossLedger& ledger_;
  ViewOptions options_;
  Session session_;  // A copy, since views give their results when the decoder is gone.
  Routines routines_;
  SourceLines source_lines_;
  InlinedCode inlined_code_;
  std::deque<InlineSplitter> splitters_;
  SchedEvents sched_;
  ThreadStates states_;
  CallTracker calls_;
  Coverage coverage_;
  TimeRange range_;
  PerfTime horizon_ = kEndOfTime;  // Past it, the views are asked whether they need more.
  bool satisfied_ = false;
  std::optional<Detail> detail_;  // With none, branches are not followed.
  CallTracker::Options following_;
  bool may_have_branches_ = false;
  bool has_timeless_samples_ = false;
  std::optional<std::string> other_cpus_;
  std::uint64_t unwoken_sleeps_ = 0;
  std::uint64_t lineless_samples_ = 0;
  std::vector<const Routine*> stack_;
  std::vector<std::uint64_t> stack_addresses_;
  std::vector<StackObserverFactory*> stack_views_;
  std::vector<AnalysisListener*> branch_views_;
  std::vector<std::unique_ptr<AnalysisListener>> listeners_;
};

// Whether an event's period is in nanoseconds.
bool IsClock(const Attr& attr);

// Whether `wanted`, as a user would write it, names `routine`.
bool IsNamed(const Routine& routine, std::string_view wanted);

}  // namespace auxreel
