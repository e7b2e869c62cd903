// What a flight recorder records for `spec`: Intel PT into overwrite rings where the host has it,
// else call chains; and the scheduler's events. Rings and rates suit the thresholds.
#pragma once

#include "base/result.h"
#include "kernel-iface/capture/kernel_source.h"
#include "proto/event/capture_spec.h"
#include "recorder/flight/condition.h"

namespace auxreel {

Result<CaptureSpec> FlightSpec(CaptureSpec spec, const FlightOptions& options,
                               const KernelSourceOptions& kernel);

}  // namespace auxreel
