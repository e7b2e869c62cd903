#pragma once

#include <vector>

#include "proto/event/source.h"

// What the trace of a snapshot covers.
namespace auxreel {

// The ring of a quiet thread reaches back to times of which no maps are left. Cuts each chunk at
// its last PSB before `start`. Trace that has no times stays whole.
void TrimTrace(std::vector<AuxChunk>& trace, const Session& session, PerfTime start);

// From when on `snapshot` has all the trace of the thread that fired, as far as rings that have
// wrapped decide that. Zero if none stands in the way.
PerfTime TracedSince(const Batch& snapshot);

}  // namespace auxreel
