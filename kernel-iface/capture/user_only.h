#pragma once

#include "base/result.h"
#include "kernel-iface/capture/host.h"
#include "kernel-iface/capture/plan.h"

// What KernelSourceOptions::user_only rules out. The recorder's capabilities turn off the kernel's
// own checks, so these must not rely on them. A refusal has errnum EACCES.
namespace auxreel {

Result<> CheckUserOnly(const CaptureSpec& spec, Scope scope);
Result<> RestrictToUserSpace(const Host& host, EventConfig& event);

}  // namespace auxreel
