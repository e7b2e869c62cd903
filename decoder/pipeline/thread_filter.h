#pragma once

#include <cstdint>

#include "decoder/pipeline/filter.h"

// The part of a filter that selects threads, for a sink that must see the others' events too.
namespace auxreel {

// By `pids`, `tids` and `comms`, with the name that the thread had at `time`.
bool TakesThread(const EventFilter& filter, const TaskTable& tasks, std::int32_t pid,
                 std::int32_t tid, PerfTime time);

}  // namespace auxreel
