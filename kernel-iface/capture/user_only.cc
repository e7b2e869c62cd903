#include "kernel-iface/capture/plan_steps.h"
#include "kernel-iface/pmu/intel_pt.h"
#include "proto/event/events.h"

namespace auxreel {
namespace {

Failure Refuse(std::string_view what) {
  return Failure(
      Error{.message = fmt::format("you may record user space only, which rules out {}.\n"
                                   "Leave it out, or ask an administrator to record it.",
                                   what),
            .errnum = EACCES});
}

bool IsHarmlessPmu(const Host& host, const EventConfig& event) {
  if (event.attr.type == PERF_TYPE_TRACEPOINT) return false;
  if (event.attr.type < PERF_TYPE_MAX || event.pmu == kIntelPt) return true;
  return host.catalog.pmus.Find(event.pmu)->core;
}

}  // namespace

Result<> CheckUserOnly(const CaptureSpec& spec, Scope scope) {
  if (scope == Scope::kCpus) return Refuse("whole CPUs and cgroups");
  if (spec.power || spec.io) return Refuse("the tracepoints of --power and --io");
  return {};
}

Result<> RestrictToUserSpace(const Host& host, EventConfig& event) {
  Attr& attr = event.attr;
  if (!IsHarmlessPmu(host, event) || !attr.exclude_kernel || !attr.exclude_hv || attr.aux_output ||
      attr.pinned || attr.exclusive ||
      (attr.type == PERF_TYPE_BREAKPOINT && IsKernelAddress(attr.bp_addr))) {
    return Refuse(fmt::format("the event '{}'", event.name));
  }
  // The hardware fills these in even where the other end of a branch, or the interrupted code, is
  // the kernel's.
  if (attr.Has(PERF_SAMPLE_BRANCH_STACK)) return Refuse("branch stacks");
  if (attr.Has(PERF_SAMPLE_REGS_INTR)) return Refuse("interrupt registers");
  if (attr.Has(PERF_SAMPLE_PHYS_ADDR)) return Refuse("physical addresses");
  attr.exclude_callchain_kernel = 1;
  return {};
}

}  // namespace auxreel
