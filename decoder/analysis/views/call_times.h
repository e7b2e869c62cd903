// The view behind `latency` and `explain --func`: times the calls of one function that start within
// --from and --to. Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/views/explanation.h"
#include "decoder/analysis/views/histogram.h"

namespace auxreel {

struct Latencies {
  struct Callee {
    std::uint64_t calls = 0;
    std::uint64_t time = 0;
  };

  std::string function;
  Histogram durations;
  std::uint64_t incomplete = 0;  // Calls whose start or end is not in the trace.

  // These three are of outermost calls, since one that recurs holds the inner ones.
  Spent spent;
  std::uint64_t own_time = 0;
  std::map<const Routine*, Callee> callees;

  Coverage coverage;
};

class CallTimes final : public AnalysisListener, public StackObserverFactory {
 public:
  CallTimes(Analysis& analysis, std::string function)
      : analysis_(analysis), totals_{.function = std::move(function)} {}

  // Leaves out the call that a thread is in at some time of `when`.
  void Exclude(std::int32_t tid, const TimeRange& when) { excluded_ = {tid, when}; }

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;

  bool IsWanted(const Routine& routine);

  // After Finish(). If there is no complete call, they say why and what to do.
  [[nodiscard]] Result<Latencies> Summarize() const;
  [[nodiscard]] Result<Explanation> ExplainSlowest() const;

  // One that took about the median time. Null if there is none, or with `not_slowest` no other.
  [[nodiscard]] const CallRecord* Typical(bool not_slowest) const;

 private:
  class Timer;

  // Of the nodes in the calls that are kept as candidates for the typical one.
  static constexpr std::size_t kMaxKeptNodes = 1 << 20;

  [[nodiscard]] Result<> CheckAny() const;
  [[nodiscard]] bool Counts(const ThreadInfo& thread, PerfTime start, PerfTime end) const;
  void AddOutermost(const CallRecord& call);

  Analysis& analysis_;
  std::optional<std::pair<std::int32_t, TimeRange>> excluded_;
  std::vector<std::optional<bool>> wanted_;  // By routine.

  Latencies totals_;
  Histogram outermost_;
  std::optional<CallRecord> slowest_;
  std::map<std::size_t, CallRecord> examples_;  // By a coarse bucket of their durations.
  std::size_t kept_nodes_ = 0;
};

}  // namespace auxreel
