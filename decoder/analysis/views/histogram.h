// Any number of durations, in a few kilobytes. Percentiles are right to 0.4%; the rest is exact.
// Not thread-safe.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <vector>

namespace auxreel {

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

}  // namespace auxreel
