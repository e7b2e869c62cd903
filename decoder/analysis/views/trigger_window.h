// Explains a flight recorder's snapshot, from its trace or else from its samples. It goes by the
// trigger's times, because the start of the slow call may lie before the snapshot's. A slow call in
// Go is followed by its goroutine, and any other by its thread.
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/views/call_times.h"
#include "decoder/analysis/views/explanation.h"
#include "proto/event/trigger.h"

namespace auxreel {

// What the code tells of the callers that a cut stack lacks.
struct MissingCallers {
  std::vector<const Function*> path;  // Outermost first. Empty if the code shows no way.
  bool whole = false;                 // Otherwise more may lie between and after them.
};

// The functions that every chain of direct calls and jumps passes through, from the one called
// `outer` up to the one that holds `address`, which is left out. Both must be in one file.
MissingCallers FindMissingCallers(const TaskTable& tasks, Symbolizer& symbols, std::int32_t pid,
                                  std::string_view outer, std::uint64_t address);

class TriggerWindow final : public AnalysisListener, public StackObserverFactory {
 public:
  TriggerWindow(Analysis& analysis, Trigger trigger);

  // After Finish().
  Explanation Explain();

 private:
  class Follower;
  using Stack = std::vector<const Routine*>;

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;
  void OnSample(const SampleEvent& event) override;
  void OnInterval(const ThreadInterval& interval) override;
  [[nodiscard]] std::optional<Detail> Needs() const override { return times_.Needs(); }
  [[nodiscard]] bool ShowsStates() const override { return true; }

  [[nodiscard]] bool Concerns(std::int32_t tid) const {
    return trigger_.tid < 0 || tid == trigger_.tid;
  }
  bool IsOfTrigger(const SampleEvent& event);
  Stack Complete(const SampleEvent& event, bool in_call);
  void AddParkedTime(std::uint64_t seen);
  const Stack& CallersAbove(const Sample& sample, const Routine& outermost);
  void ScaleSamples(std::uint64_t seen);
  CallTree BelowFunction(const CallTree& tree, const CallTree& also_known);

  Analysis& analysis_;
  Trigger trigger_;
  TimeRange window_;
  std::string comm_;
  CallTimes times_;  // Of the function's other calls.

  CallTree traced_;  // These two are of the window, with whole stacks.
  CallTree sampled_;
  CallTree elsewhere_;                             // The samples outside the window.
  std::map<std::int32_t, Stack> switched_out_in_;  // By thread, until it runs again.
  std::map<const Routine*, Stack> above_;          // By the outermost frame of a cut stack.
  Stack inferred_;

  // For a slow call in Go: how far from the trigger the call in `traced_` ended.
  std::uint64_t nearest_end_ = UINT64_MAX;
  bool guessed_ = false;
  bool samples_time_ = true;       // Their periods are nanoseconds.
  bool lacks_goroutines_ = false;  // Some samples do not say whose they are.

  Stack last_stack_;  // Outermost first.
  PerfTime last_seen_;
  std::deque<Explanation::LastCall> last_calls_;
};

}  // namespace auxreel
