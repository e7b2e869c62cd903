#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <queue>
#include <vector>

namespace auxreel {

// Ranges of addresses that do not overlap, each with a pointer. Immutable.
template <typename T>
class RangeMap {
 public:
  struct Range {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    const T* value = nullptr;
  };

  RangeMap() = default;

  // Where ranges overlap, the later one in `layers` lies on top.
  explicit RangeMap(const std::vector<Range>& layers) {
    std::vector<std::size_t> order(layers.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t layer) { return layers[layer].start; });

    std::priority_queue<std::size_t> open;
    std::uint64_t at = 0;
    for (auto next = order.begin(); next != order.end() || !open.empty();) {
      if (open.empty()) at = layers[*next].start;
      for (; next != order.end() && layers[*next].start <= at; ++next) open.push(*next);
      while (!open.empty() && layers[open.top()].end <= at) open.pop();
      if (open.empty()) continue;
      const Range& top = layers[open.top()];
      const std::uint64_t end =
          next == order.end() ? top.end : std::min(top.end, layers[*next].start);
      if (ranges_.empty() || ranges_.back().end != at || ranges_.back().value != top.value) {
        ranges_.push_back({at, end, top.value});
      }
      at = ranges_.back().end = end;
    }
  }

  // The range around `address`; or the gap around it, with a null value.
  [[nodiscard]] Range At(std::uint64_t address) const {
    const auto after = std::ranges::upper_bound(ranges_, address, {}, &Range::start);
    const Range before = after == ranges_.begin() ? Range() : *std::prev(after);
    if (address < before.end) return before;
    return {before.end, after == ranges_.end() ? UINT64_MAX : after->start};
  }

  [[nodiscard]] const std::vector<Range>& ranges() const { return ranges_; }  // By address.

 private:
  std::vector<Range> ranges_;
};

}  // namespace auxreel
