// The view behind `report`, `top` and the summed exports: a profile of the trace, and one of each
// sampled event. Owned by an Analysis, on its thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/call_tree.h"
#include "decoder/analysis/views/instruction_counter.h"
#include "decoder/analysis/views/routine_cost.h"

namespace auxreel {

// What a profile is weighed by.
enum class Weight {
  kCpu,           // Traced time, or the periods of samples.
  kWall,          // With the time that traced threads spent off the CPU and outside the trace.
  kCount,         // Calls, or samples.
  kInstructions,  // With ViewOptions::instructions.
};

// The costs of one event by call path, as a list in which callees follow their caller.
struct Profile {
  struct Node {
    const Routine* routine = nullptr;
    std::uint32_t depth = 0;  // At 0 are the names of threads.
    std::uint64_t self = 0;   // By the weight.
    std::uint64_t total = 0;
    std::uint64_t count = 0;  // Of calls, or of the samples that end here.
    Spent spent;              // Its own, whatever the weight. The periods of samples are "running".
  };

  std::string event;
  bool traced = false;  // From branches rather than samples.
  bool flat = false;    // It has no paths: a node of depth 1 for each routine, in any order.
  CostUnit spent_unit = CostUnit::kEvents;
  CostUnit unit = CostUnit::kEvents;  // Of the weight.
  std::uint64_t total = 0;
  std::vector<Node> nodes;  // The heaviest callee first.

  [[nodiscard]] std::string_view count_name() const { return traced ? "calls" : "samples"; }
};

std::vector<RoutineCost> CostsByRoutine(const Profile& profile);

enum class CostOrder { kSelf, kTotal, kCount };
void SortCosts(std::vector<RoutineCost>& costs, CostOrder order);

class Profiler final : public AnalysisListener, public StackObserverFactory {
 public:
  explicit Profiler(Analysis& analysis);

  // For CostsByRoutine() alone, and only by this weight. A trace's profile can then be flat, which
  // is faster and takes memory only for each routine.
  Profiler(Analysis& analysis, Weight only);

  // All since the last call. The trace comes first, then counters, then tracepoints. Only a trace
  // has wall time.
  std::vector<Profile> Take(Weight weight);

 private:
  class Stack;
  template <typename Builder>
  class ThreadTree;
  template <typename Builder>
  class ThreadTotals;

  struct EventTree {
    std::string name;
    CostUnit unit = CostUnit::kEvents;
    CallTree tree;
  };

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;
  void OnSample(const SampleEvent& event) override;
  [[nodiscard]] std::optional<Detail> Needs() const override;
  [[nodiscard]] bool FindsInlinedCalls() const override { return !analysis_.options().careful; }
  void OnCounts(const CodeCounts& counts) override { counter_.Add(counts); }
  [[nodiscard]] Profile Flatten(const std::vector<RoutineCost>& costs) const;
  [[nodiscard]] Profile Arrange(const EventTree& event, bool traced, Weight weight) const;

  Analysis& analysis_;
  bool flat_ = false;
  bool wall_ = false;

  // The trace's costs are in one of these three.
  CallTree traced_;
  std::vector<RoutineCost> totals_;  // By routine.
  InstructionCounter counter_;

  std::map<std::uint64_t, Stack*> open_;  // In the order that they began.
  std::uint64_t stacks_ = 0;
  std::map<std::pair<bool, std::size_t>, EventTree> sampled_;  // By "is a tracepoint", and event.
};

// A profile that can be looked at while events arrive: any thread may call TakePicture().
class LiveProfile final : public AnalysisListener {
 public:
  struct Table {
    Profile profile;  // Without nodes.
    std::map<const Routine*, RoutineCost> costs;

    void Add(const Profile& more, const std::vector<RoutineCost>& more_costs);
  };

  struct Picture {
    Table recent;  // Since the previous picture.
    Table whole;
    std::optional<Coverage> coverage;  // From the first Flush() on.
    bool other_events = false;         // The tables are of one event, and there are more.
  };

  LiveProfile(Analysis& analysis, Weight weight)
      : analysis_(analysis), profiler_(analysis.Add<Profiler>(weight)), weight_(weight) {}

  Result<> Flush() override;
  Result<> Finish(const LossLedger& ledger) override;

  Picture TakePicture();

 private:
  void Publish();

  Analysis& analysis_;
  Profiler& profiler_;
  Weight weight_;
  std::chrono::steady_clock::time_point published_;
  std::mutex mutex_;
  Picture picture_;
};

}  // namespace auxreel
