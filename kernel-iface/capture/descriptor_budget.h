#pragma once

#include <cstdint>

#include "base/result.h"
#include "kernel-iface/capture/plan.h"

// An event that follows a thread's children must be opened for each thread on each CPU, so a large
// server on a large host asks for hundreds of thousands.
namespace auxreel {

// How many descriptors `plan` takes for a target of `threads` threads.
std::uint64_t DescriptorsOf(const Plan& plan, const Host& host, std::uint64_t threads);

// MakePlan() for the target as it is now, within the descriptors that one recording may take. A
// plan that is too large first gives up the scheduler's tracepoints, and then a buffer for each
// CPU.
Result<Plan> MakePlanThatFits(const CaptureSpec& spec, const KernelSourceOptions& options,
                              const Host& host);

}  // namespace auxreel
