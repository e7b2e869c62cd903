// Spreads the time between two timing packets evenly over the instructions that ran in it. Plain
// data.
#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/record/time.h"

namespace auxreel {

class Pace {
 public:
  Pace(PerfTime from, PerfTime until, std::uint64_t instructions)
      : from_(from), span_(std::max(from, until).ns - from.ns) {
    // It is rounded up, so that the last instruction ends at `until`.
    if (instructions > 0) {
      rate_ = ((std::min(span_, kLongestSpan) << kFractionBits) + instructions - 1) / instructions;
    }
  }

  // When that many of the instructions have run.
  [[nodiscard]] PerfTime After(std::uint64_t instructions) const {
    return {from_.ns + std::min(instructions * rate_ >> kFractionBits, span_)};
  }

 private:
  static constexpr unsigned kFractionBits = 24;
  static constexpr std::uint64_t kLongestSpan = UINT64_MAX >> (kFractionBits + 1);  // 9 minutes.

  PerfTime from_;
  std::uint64_t span_;
  std::uint64_t rate_ = 0;  // Nanoseconds for each instruction, with a fraction.
};

// How far a thread has come through an interval.
struct Progress {
  Pace pace;
  std::uint64_t instructions = 0;
  PerfTime told;  // As far as the observers have been told.
};

}  // namespace auxreel
