// The view behind `latency` and `explain --func`: times the calls of one function that start within
// --from and --to. Owned by an Analysis, on its thread.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/views/explanation.h"

namespace auxreel {

// Any number of durations, in a few kilobytes. Percentiles are right to 0.4%; the rest is exact.
class Histogram {
 public:
  // Buckets grow with their values, so that each octave has 2^`bits` of them.
  static constexpr std::size_t BucketOf(std::uint64_t value, unsigned bits) {
    const auto shift = std::max(static_cast<unsigned>(std::bit_width(value)), bits + 1) - bits - 1;
    return (std::size_t{shift} << bits) + (value >> shift);
  }

  void Add(std::uint64_t value) {
    const std::size_t index = BucketOf(value, kBits);
    if (index >= buckets_.size()) buckets_.resize(index + 1);
    buckets_[index].largest = std::max(buckets_[index].largest, value);
    ++buckets_[index].count;
    ++count_;
    sum_ += value;
    min_ = std::min(min_, value);
  }

  // For values that were counted elsewhere, in the same buckets. SetExact() comes after the last.
  void AddBucket(std::uint64_t largest, std::uint64_t count) {
    Add(largest);
    buckets_[BucketOf(largest, kBits)].count += count - 1;
    count_ += count - 1;
  }
  void SetExact(std::uint64_t sum, std::uint64_t min) {
    sum_ = sum;
    min_ = min;
  }

  void Merge(const Histogram& other) {
    const std::uint64_t sum = sum_ + other.sum_;
    for (const Bucket& bucket : other.buckets_) {
      if (bucket.count > 0) AddBucket(bucket.largest, bucket.count);
    }
    SetExact(sum, std::min(min_, other.min_));
  }

  // The least value that at least `percent` of all do not exceed. It is one that was added.
  [[nodiscard]] std::uint64_t Percentile(double percent) const {
    std::uint64_t seen = 0;
    for (const Bucket& bucket : buckets_) {
      seen += bucket.count;
      if (seen > 0 && 100 * static_cast<double>(seen) >= percent * static_cast<double>(count_)) {
        return bucket.largest;
      }
    }
    return 0;
  }

  // By the power of two that the values reach, or 0.
  [[nodiscard]] std::map<std::uint64_t, std::uint64_t> Octaves() const {
    std::map<std::uint64_t, std::uint64_t> counts;
    for (const Bucket& bucket : buckets_) {
      if (bucket.count > 0) counts[std::bit_floor(bucket.largest)] += bucket.count;
    }
    return counts;
  }

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] std::uint64_t sum() const { return sum_; }
  [[nodiscard]] std::uint64_t min() const { return min_; }
  [[nodiscard]] std::uint64_t max() const { return buckets_.empty() ? 0 : buckets_.back().largest; }

 private:
  static constexpr unsigned kBits = 8;

  struct Bucket {
    std::uint64_t count = 0;
    std::uint64_t largest = 0;
  };

  std::vector<Bucket> buckets_;
  std::uint64_t count_ = 0;
  std::uint64_t sum_ = 0;
  std::uint64_t min_ = UINT64_MAX;
};

struct Latencies {
  struct Callee {
    std::uint64_t calls = 0;
    std::uint64_t time = 0;
  };

  std::string function;
  Histogram durations;
  std::uint64_t incomplete = 0;  // Calls whose start or end is not in the trace.
  std::uint64_t guessed = 0;     // Of `durations`: those of goroutines that were picked by guess.
  bool probed = false;           // Timed by uprobes, which see nothing inside a call.

  // These three are of outermost calls, since one that recurs holds the inner ones.
  Spent spent;
  std::uint64_t own_time = 0;
  std::map<const Routine*, Callee> callees;

  Coverage coverage;
};

class CallTimes final : public AnalysisListener, public StackObserverFactory {
 public:
  // What is kept of each call.
  enum class Keeps {
    kCallees,   // The direct ones, which is enough for Summarize().
    kBranches,  // All its callees and branches, for ExplainSlowest().
  };

  CallTimes(Analysis& analysis, std::string function, Keeps keeps = Keeps::kBranches)
      : analysis_(analysis), keeps_(keeps), totals_{.function = std::move(function)} {}

  // Leaves out the call that a thread is in at some time of `when`.
  void Exclude(std::int32_t tid, const TimeRange& when) { excluded_ = {tid, when}; }

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;

  [[nodiscard]] std::optional<Detail> Needs() const override {
    return keeps_ == Keeps::kBranches ? Detail::kEveryBranch : Detail::kCalls;
  }

  // The branches of the call that was left out, if the trace has its start.
  [[nodiscard]] const CallPath& excluded_path() const { return excluded_path_; }

  bool IsWanted(const Routine& routine) {
    const bool known = routine.id < wanted_.size() && wanted_[routine.id].has_value();
    return known ? *wanted_[routine.id] : LearnIfWanted(routine);
  }

  // Without the coverage. It may have no complete call.
  [[nodiscard]] const Latencies& totals() const { return totals_; }

  // After Finish(). If there is no complete call, they say why and what to do.
  [[nodiscard]] Result<Latencies> Summarize() const;
  [[nodiscard]] Result<Explanation> ExplainSlowest() const;

  // One that took about the median time. Null if there is none, or with `not_slowest` no other.
  [[nodiscard]] const CallRecord* Typical(bool not_slowest) const;

 private:
  class Timer;

  // Of the nodes in the calls that are kept as candidates for the typical one.
  static constexpr std::size_t kMaxKeptNodes = 1 << 20;
  static constexpr std::size_t kMaxKeptBranches = 1 << 20;

  [[nodiscard]] bool Awaits(PerfTime /*time*/) const override { return open_calls_ > 0; }
  bool LearnIfWanted(const Routine& routine);
  [[nodiscard]] Result<> CheckAny() const;
  [[nodiscard]] bool Counts(const ThreadInfo& thread, PerfTime start, PerfTime end) const;
  void AddOutermost(const CallRecord& call, CallPath& branches);
  void KeepBranches(CallRecord& example, CallPath& branches);

  Analysis& analysis_;
  const Keeps keeps_;
  std::size_t open_calls_ = 0;             // That began within the range.
  std::vector<std::uint64_t> node_times_;  // For AddOutermost(), which runs for every call.
  std::optional<std::pair<std::int32_t, TimeRange>> excluded_;
  std::vector<std::optional<bool>> wanted_;  // By routine.

  Latencies totals_;
  Histogram outermost_;
  std::optional<CallRecord> slowest_;
  std::map<std::size_t, CallRecord> examples_;  // By a coarse bucket of their durations.
  std::size_t kept_nodes_ = 0;
  std::size_t kept_branches_ = 0;
  CallPath excluded_path_;
  std::uint64_t excluded_duration_ = 0;
};

}  // namespace auxreel
