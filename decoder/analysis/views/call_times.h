#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/call_tree.h"
#include "decoder/analysis/views/histogram.h"

namespace auxreel {

// One call, or one stretch of a thread's time, in full.
struct CallRecord {
  ThreadInfo thread;
  PerfTime start;
  std::uint64_t duration = 0;
  CallTree callees;  // The root has the function's own time.

  // What the tree does not account for is untraced.
  [[nodiscard]] Spent Split() const;
};

// Times the calls of one function. Those whose start or end is not in the trace are only counted.
class CallTimes {
 public:
  struct Callee {
    std::uint64_t calls = 0;
    std::uint64_t time = 0;
  };

  // Only calls that start within `range` count. It must outlive this object.
  CallTimes(std::string function, const TimeRange& range)
      : function_(std::move(function)), range_(range) {}

  // Leaves out the call that a thread is in at some time of `when`.
  void Exclude(std::int32_t tid, const TimeRange& when) { excluded_ = {tid, when}; }

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread);

  bool IsWanted(const Routine& routine);

  // Says why there is no complete call, and what to do.
  [[nodiscard]] Result<> CheckAny(const View& view) const;

  [[nodiscard]] const std::string& function() const { return function_; }
  [[nodiscard]] const Histogram& durations() const { return durations_; }
  [[nodiscard]] std::uint64_t incomplete() const { return incomplete_; }

  // The rest are of outermost calls, since one that recurs holds the inner ones.
  [[nodiscard]] const Spent& spent() const { return spent_; }
  [[nodiscard]] std::uint64_t own_time() const { return own_time_; }
  [[nodiscard]] const std::map<const Routine*, Callee>& callees() const { return callees_; }
  [[nodiscard]] const std::optional<CallRecord>& slowest() const { return slowest_; }

  // One that took about the median time. Null if there is none, or with `not_slowest` no other.
  [[nodiscard]] const CallRecord* Typical(bool not_slowest) const;

 private:
  class Timer;

  // Of the nodes in the calls that are kept as candidates for the typical one.
  static constexpr std::size_t kMaxKeptNodes = 1 << 20;

  [[nodiscard]] bool Counts(const ThreadInfo& thread, PerfTime start, PerfTime end) const;
  void AddOutermost(const CallRecord& call);

  std::string function_;
  const TimeRange& range_;
  std::optional<std::pair<std::int32_t, TimeRange>> excluded_;
  std::vector<std::optional<bool>> wanted_;  // By routine.

  Histogram durations_;
  std::uint64_t incomplete_ = 0;

  Histogram outermost_;
  Spent spent_;
  std::uint64_t own_time_ = 0;
  std::map<const Routine*, Callee> callees_;
  std::optional<CallRecord> slowest_;
  std::map<std::size_t, CallRecord> examples_;  // By a coarse bucket of their durations.
  std::size_t kept_nodes_ = 0;
};

}  // namespace auxreel
