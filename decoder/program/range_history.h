// Containers that answer as of a time. Their owner does any locking.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "proto/record/time.h"

namespace auxreel {

// The values of something over time, oldest first. Nothing is known before the first.
template <typename T>
class History {
 public:
  struct Step {
    PerfTime since;
    T value;
    bool operator==(const Step&) const = default;
  };

  // A time that is not after the last step's replaces that step.
  T& Set(PerfTime time, T value) {
    if (!steps_.empty() && time <= steps_.back().since)
      return steps_.back().value = std::move(value);
    return steps_.emplace_back(Step{time, std::move(value)}).value;
  }

  [[nodiscard]] const T* At(PerfTime time) const {
    const auto next = After(time);
    return next == steps_.begin() ? nullptr : &std::prev(next)->value;
  }

  [[nodiscard]] PerfTime NextChange(PerfTime time) const {
    const auto next = After(time);
    return next == steps_.end() ? kEndOfTime : next->since;
  }

  // What held at `before` is then taken to have held always.
  void Forget(PerfTime before) {
    const auto next = After(before);
    if (next == steps_.begin()) return;
    steps_.erase(steps_.begin(), std::prev(next));
    steps_.front().since = {};
  }

  [[nodiscard]] bool empty() const { return steps_.empty(); }
  [[nodiscard]] T& latest() { return steps_.back().value; }
  [[nodiscard]] const T& latest() const { return steps_.back().value; }
  [[nodiscard]] std::vector<Step>& steps() { return steps_; }
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  bool operator==(const History&) const = default;

 private:
  [[nodiscard]] auto After(PerfTime time) const {
    return std::ranges::upper_bound(steps_, time, {}, &Step::since);
  }

  std::vector<Step> steps_;
};

// What lay at each address over time. T{} stands for nothing. Addresses are cut into pieces that
// have one History each, so a look-up is two binary searches however often a range was reused.
template <typename T>
class RangeHistory {
 public:
  struct Range {
    std::uint64_t start;
    std::uint64_t end;
    const T* value;
  };

  // Calls `on_replace` with each different value that `value` covers. Returns whether anything
  // changed. Addresses that never had a value get this one as of `first_use`.
  template <typename OnReplace>
  bool Assign(std::uint64_t start, std::uint64_t end, PerfTime time, PerfTime first_use,
              const T& value, OnReplace on_replace) {
    if (start >= end) return false;
    SplitAt(start);
    SplitAt(end);
    bool changed = false;
    auto piece = pieces_.lower_bound(start);
    for (std::uint64_t at = start; at < end; at = (piece++)->second.end) {
      if (piece == pieces_.end() || piece->first > at) {
        const std::uint64_t gap_end = piece == pieces_.end() ? end : std::min(end, piece->first);
        piece = pieces_.emplace_hint(piece, at, Piece{gap_end});
        piece->second.history.Set(first_use, value);
        changed = true;
      } else if (History<T>& history = piece->second.history; history.latest() != value) {
        if (history.latest() != T{}) on_replace(history.latest());
        history.Set(time, value);
        changed = true;
      }
    }
    Join(start, end);
    if (changed) changes_.push_back({time, start, end});
    return changed;
  }

  [[nodiscard]] std::optional<Range> Find(std::uint64_t address, PerfTime time) const {
    const auto after = pieces_.upper_bound(address);
    if (after == pieces_.begin()) return std::nullopt;
    const auto& [start, piece] = *std::prev(after);
    const T* value = address < piece.end ? piece.history.At(time) : nullptr;
    if (value == nullptr || *value == T{}) return std::nullopt;
    return Range{start, piece.end, value};
  }

  // All that has lain at an address.
  [[nodiscard]] std::span<const typename History<T>::Step> StepsAt(std::uint64_t address) const {
    const auto after = pieces_.upper_bound(address);
    if (after == pieces_.begin() || address >= std::prev(after)->second.end) return {};
    return std::prev(after)->second.history.steps();
  }

  // By address, with equal neighbours joined.
  [[nodiscard]] std::vector<Range> All(PerfTime time) const {
    std::vector<Range> ranges;
    for (const auto& [start, piece] : pieces_) {
      const T* value = piece.history.At(time);
      if (value == nullptr || *value == T{}) continue;
      if (!ranges.empty() && ranges.back().end == start && *ranges.back().value == *value) {
        ranges.back().end = piece.end;
      } else {
        ranges.push_back({start, piece.end, value});
      }
    }
    return ranges;
  }

  void Forget(PerfTime before) {
    auto change = changes_.begin();
    for (; change != changes_.end() && change->time <= before; ++change) {
      auto piece = FirstTouching(change->start);
      while (piece != pieces_.end() && piece->first < change->end) {
        History<T>& history = piece->second.history;
        history.Forget(before);
        const bool gone = history.steps().size() == 1 && history.latest() == T{};
        piece = gone ? pieces_.erase(piece) : std::next(piece);
      }
      Join(change->start, change->end);
    }
    changes_.erase(changes_.begin(), change);
  }

  [[nodiscard]] std::size_t size() const { return pieces_.size(); }

  [[nodiscard]] std::size_t CountEntries() const {
    std::size_t count = changes_.size();
    for (const auto& [start, piece] : pieces_) count += piece.history.steps().size();
    return count;
  }

 private:
  struct Piece {
    std::uint64_t end;
    History<T> history;
  };

  // Where there is something to forget later.
  struct Change {
    PerfTime time;
    std::uint64_t start;
    std::uint64_t end;
  };

  auto FirstTouching(std::uint64_t address) {
    const auto piece = pieces_.lower_bound(address);
    const bool reaches = piece != pieces_.begin() && std::prev(piece)->second.end >= address;
    return reaches ? std::prev(piece) : piece;
  }

  void SplitAt(std::uint64_t address) {
    const auto piece = FirstTouching(address);
    if (piece == pieces_.end() || piece->first >= address || piece->second.end == address) return;
    pieces_.emplace_hint(std::next(piece), address, piece->second);
    piece->second.end = address;
  }

  void Join(std::uint64_t start, std::uint64_t end) {
    auto piece = FirstTouching(start);
    while (piece != pieces_.end() && piece->second.end <= end) {
      const auto next = std::next(piece);
      if (next != pieces_.end() && next->first == piece->second.end &&
          next->second.history == piece->second.history) {
        piece->second.end = next->second.end;
        pieces_.erase(next);
      } else {
        piece = next;
      }
    }
  }

  std::map<std::uint64_t, Piece> pieces_;
  std::vector<Change> changes_;
};

}  // namespace auxreel
