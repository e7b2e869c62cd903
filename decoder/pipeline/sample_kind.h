#pragma once

#include <cstdint>

#include "proto/event/events.h"
#include "proto/event/sample_kind.h"

// A branch as the sample that stands for it.
namespace auxreel {

// The CPU mode of a branch follows its source, or its target where tracing begins.
constexpr std::uint16_t CpuModeOf(const Branch& branch) {
  return IsKernelAddress(branch.from != 0 ? branch.from : branch.to) ? PERF_RECORD_MISC_KERNEL
                                                                     : PERF_RECORD_MISC_USER;
}

// A branch as a sample, without its id and RAW.
inline SampleEvent AsSample(const BranchRun& run, const Branch& branch) {
  SampleEvent event{.event = run.event, .flags = branch.flags, .instruction_length = branch.length};
  event.sample.misc = CpuModeOf(branch);
  event.sample.pid = run.pid;
  event.sample.tid = run.tid;
  event.sample.cpu = run.cpu;
  event.sample.time = branch.time;
  event.sample.ip = branch.from;
  event.sample.addr = branch.to;
  event.sample.period = 1;
  return event;
}

}  // namespace auxreel
