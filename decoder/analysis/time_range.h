// A part of a recording's time, with both its ends. Plain data.
#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/record/time.h"

namespace auxreel {

struct TimeRange {
  PerfTime from;
  PerfTime to = kEndOfTime;

  [[nodiscard]] bool Holds(PerfTime time) const { return from <= time && time <= to; }
  [[nodiscard]] PerfTime Clamp(PerfTime time) const {
    return {std::min(std::max(time.ns, from.ns), to.ns)};
  }
  [[nodiscard]] std::uint64_t Overlap(PerfTime start, PerfTime end) const {
    return Clamp(end).ns - Clamp(start).ns;
  }
};

}  // namespace auxreel
