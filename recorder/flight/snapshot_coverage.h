// What a snapshot holds of the window that it is meant to, and what it lacks.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/event/source.h"

namespace auxreel {

// Cuts each chunk at its last PSB before `start`. Returns when the trace then begins, as
// SnapshotExtent has it. Trace that has no times stays whole, and begins at zero.
std::map<std::int32_t, PerfTime> TrimTrace(std::vector<AuxChunk>& trace, const Session& session,
                                           PerfTime start);

// From when on `snapshot` has the trace of the thread that fired, but for its gaps. That is zero
// if nothing stands in the way, and later than the trigger if the ring has gone past it, is not
// there, or never had it. Nothing if a ring has wrapped, and the trace has no times to tell where.
std::optional<PerfTime> TracedSince(const Batch& snapshot, PerfTime start);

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
