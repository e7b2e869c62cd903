// Turns the errors of perf_event_open into a cause and a remedy.
#pragma once

#include <cstdint>
#include <string>

#include "base/result.h"
#include "kernel-iface/capture/host.h"
#include "kernel-iface/pmu/event_config.h"

namespace auxreel {

// Why not even the least of events is permitted, and the remedy.
std::string WhyNoPerfEvents(const Rights& rights);

// What perf_event_open's `errnum` means for `event`, and the remedy. `tid` is -1 for a whole CPU.
Failure ExplainOpenFailure(int errnum, const EventConfig& event, std::int32_t tid,
                           const Host& host);

}  // namespace auxreel
