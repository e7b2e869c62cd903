// What the trace of a snapshot covers.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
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

}  // namespace auxreel
