// From a CaptureSpec and a Host to the attrs that will be opened.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "kernel-iface/capture/host.h"
#include "kernel-iface/capture/kernel_source.h"
#include "kernel-iface/pmu/event_config.h"
#include "proto/event/capture_spec.h"

namespace auxreel {

// What events are opened on, and so what has a buffer.
enum class Scope {
  kTasks,    // Each task on each CPU; a buffer for each CPU.
  kThreads,  // Each task; a buffer for each.
  kCpus,     // Each CPU, perhaps narrowed to a cgroup; a buffer for each.
};

// Whether `spec` records tasks. Otherwise it records CPUs, and any command only sets the duration.
bool TargetsTasks(const CaptureSpec& spec);

// All that is decided before the first event is opened.
struct Plan {
  Scope scope = Scope::kTasks;
  CpuList cpus;                     // Of -C. None: all.
  std::vector<EventConfig> events;  // The one that writes AUX, if any, is first.
  bool overwrite_aux = false;
  bool attaches_new_threads = false;  // Of kThreads, whose events cannot be inherited.
  std::optional<PtInfo> pt;
  Bytes tracing_data;
  std::vector<std::string> notices;

  [[nodiscard]] bool has_aux() const { return events.front().writes_aux; }
  [[nodiscard]] bool sees_kernel() const;
  [[nodiscard]] bool wants_data_maps() const;
};

// Works out the attrs, and refuses what cannot work on `host`. Does not look at the target. Without
// `wakeups`, --sched of tasks is their switch records alone.
Result<Plan> MakePlan(CaptureSpec spec, const KernelSourceOptions& options, const Host& host,
                      bool wakeups = true);

// How many descriptors `plan` takes for a target of `threads` threads. An event that follows a
// thread's children must be opened for each thread on each CPU, so a large server on a large host
// asks for hundreds of thousands.
std::uint64_t DescriptorsOf(const Plan& plan, const Host& host, std::uint64_t threads);

// MakePlan() for the target as it is now, within the descriptors that one recording may take. A
// plan that is too large first gives up the scheduler's tracepoints, and then a buffer for each
// CPU.
Result<Plan> MakePlanThatFits(const CaptureSpec& spec, const KernelSourceOptions& options,
                              const Host& host);

}  // namespace auxreel
