// The steps of MakePlan() that have files of their own: presets.cc, sample_options.cc, aux_modes.cc
// and user_only.cc, in this order.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "kernel-iface/capture/host.h"
#include "kernel-iface/capture/plan.h"
#include "kernel-iface/pmu/event_config.h"
#include "proto/event/capture_spec.h"

namespace auxreel {

// The tracepoints of --sched, --power and --io. Those that this kernel lacks are left out.
Result<std::vector<EventConfig>> SchedulerEvents(const Host& host);
Result<std::vector<EventConfig>> PowerEvents(const Host& host);
Result<std::vector<EventConfig>> IoEvents(const Host& host);

// Gives `spec`, which names no event, the host's best. Returns a notice if that is not PT.
std::string ChooseDefaultEvent(const Host& host, bool task_target, CaptureSpec& spec);

// Sets how often `event` is sampled and what its samples hold: -F, -c, -g, -d and the like. What
// the event's own terms say comes first.
Result<> ApplySampleOptions(const CaptureSpec& spec, const Host& host, EventConfig& event);

// Turns `event.filter` from perf's syntax into the kernel's.
Result<> ResolveAddressFilter(const KernelSourceOptions& options, const Host& host,
                              EventConfig& event, Plan& plan);

// Puts the group that writes AUX first, and sets it up for a full trace, snapshots or AUX samples.
Result<> SetUpAux(const CaptureSpec& spec, const Host& host, Plan& plan);

// What KernelSourceOptions::user_only rules out. The recorder's capabilities turn off the kernel's
// own checks, so these must not rely on them. A refusal has errnum EACCES.
Result<> CheckUserOnly(const CaptureSpec& spec, Scope scope);
Result<> RestrictToUserSpace(const Host& host, EventConfig& event);

}  // namespace auxreel
