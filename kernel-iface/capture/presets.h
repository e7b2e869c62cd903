#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "kernel-iface/capture/host.h"
#include "kernel-iface/pmu/event_config.h"
#include "proto/event/capture_spec.h"

// Events that the user does not name.
namespace auxreel {

// The tracepoints of --sched, --power and --io. Those that this kernel lacks are left out.
Result<std::vector<EventConfig>> SchedulerEvents(const Host& host);
Result<std::vector<EventConfig>> PowerEvents(const Host& host);
Result<std::vector<EventConfig>> IoEvents(const Host& host);

// Gives `spec`, which names no event, the host's best. Returns a notice if that is not PT.
std::string ChooseDefaultEvent(const Host& host, bool task_target, CaptureSpec& spec);

}  // namespace auxreel
