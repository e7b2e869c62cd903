// What a snapshot lacks of the window that it is meant to hold.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "proto/event/source.h"

namespace auxreel {

struct SnapshotCoverage {
  // `start` is where the window should begin, and `records_since` where its records do.
  static SnapshotCoverage Of(const Batch& snapshot, PerfTime start, PerfTime records_since);

  // Puts it into the snapshot, for those who read that: as `missing_ns`, or as a gap.
  void MarkIn(Batch& snapshot) const;

  // Whether some of what fired may be missing. A window that is merely shorter does not count.
  [[nodiscard]] bool incomplete() const;

  // The trigger and all that is lacking, for a notice.
  [[nodiscard]] std::string Describe(const Trigger& trigger) const;

  std::optional<std::chrono::nanoseconds> reach;  // Back from the trigger, if short of `start`.
  std::uint64_t missing_ns = 0;                   // Of the slow call, or the time off the CPU.
  bool lacks_trigger = false;                     // The moment itself is not in the trace.
  bool reach_unknown = false;
  std::uint64_t gaps = 0;
};

}  // namespace auxreel
