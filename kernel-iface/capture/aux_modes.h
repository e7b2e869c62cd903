#pragma once

#include "base/result.h"
#include "kernel-iface/capture/plan.h"

// The part of a plan that is about the AUX area.
namespace auxreel {

// Turns `event.filter` from perf's syntax into the kernel's.
Result<> ResolveAddressFilter(const KernelSourceOptions& options, const Host& host,
                              EventConfig& event, Plan& plan);

// Puts the group that writes AUX first, and sets it up for a full trace, snapshots or AUX samples.
Result<> SetUpAux(const CaptureSpec& spec, const Host& host, Plan& plan);

}  // namespace auxreel
