#pragma once

#include "base/result.h"
#include "kernel-iface/capture/host.h"
#include "kernel-iface/pmu/event_config.h"
#include "proto/event/capture_spec.h"

namespace auxreel {

// Sets how often `event` is sampled and what its samples hold: -F, -c, -g, -d and the like. What
// the event's own terms say comes first.
Result<> ApplySampleOptions(const CaptureSpec& spec, const Host& host, EventConfig& event);

}  // namespace auxreel
