#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

#include "proto/record/time.h"

namespace auxreel {

// Which thread had one CPU, and from when. One thread writes; while it does not, any may read.
class CpuTimeline {
 public:
  struct TimeSlice {
    PerfTime from;
    std::int32_t pid = -1;  // Unknown if it comes from sched_switch.
    std::int32_t tid = -1;

    // Recorded by the thread that leaves, so a little before the CPU really switches.
    bool announced = false;

    std::uint32_t migrations = 0;  // How often the thread has changed its CPU so far.
  };

  // Any of them may be null.
  struct Neighbours {
    const TimeSlice* previous = nullptr;
    const TimeSlice* current = nullptr;
    const TimeSlice* next = nullptr;
  };

  // In time order.
  void Add(const TimeSlice& slice) { slices_.push_back(slice); }

  [[nodiscard]] Neighbours Around(PerfTime time) const {
    const auto next = std::ranges::upper_bound(slices_, time, {}, &TimeSlice::from);
    const auto before = next - slices_.begin();
    return {.previous = before >= 2 ? &next[-2] : nullptr,
            .current = before >= 1 ? &next[-1] : nullptr,
            .next = next != slices_.end() ? &*next : nullptr};
  }

  // No question will be about an earlier time.
  void Forget(PerfTime before) {
    while (slices_.size() > 2 && slices_[2].from <= before) slices_.pop_front();
  }

 private:
  std::deque<TimeSlice> slices_;
};

}  // namespace auxreel
