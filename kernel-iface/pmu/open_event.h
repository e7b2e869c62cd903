#pragma once

#include "base/unique_fd.h"
#include "proto/record/attr.h"

namespace auxreel {

// perf_event_open(2), with O_CLOEXEC. On failure the descriptor is invalid, and errno says why.
UniqueFd OpenPerfEvent(Attr attr, int pid, int cpu, int group = -1, unsigned long flags = 0);

}  // namespace auxreel
