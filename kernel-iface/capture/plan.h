// From a CaptureSpec and a Host to the attrs that will be opened.
#pragma once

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

}  // namespace auxreel
