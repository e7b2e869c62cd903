// One event's attr: the terms and modifiers of -e that set it, and the call that opens it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/unique_fd.h"
#include "kernel-iface/pmu/event_syntax.h"
#include "kernel-iface/pmu/sysfs.h"
#include "kernel-iface/pmu/tracefs.h"
#include "proto/record/attr.h"

namespace auxreel {

// Values of the attr's aux_action, which is newer than the system's headers.
namespace aux_action {
inline constexpr std::uint32_t kStartPaused = 1 << 0;
inline constexpr std::uint32_t kPause = 1 << 1;
inline constexpr std::uint32_t kResume = 1 << 2;
}  // namespace aux_action

std::uint32_t AuxActionOf(const Attr& attr);

// One event to open, on every CPU or thread of the target.
struct EventConfig {
  Attr attr;
  std::string name;
  std::string pmu;  // Its name in sysfs, where the event was found there.
  CpuList cpus;     // Where its PMU is. None: everywhere.
  std::optional<KernelTracepoint> tracepoint;  // If it is one.
  std::string filter;                          // As the kernel takes it.
  bool member = false;  // Of the group of the nearest earlier event that is not.
  bool writes_aux = false;

  // What the event's own text said, and the recording's options must leave alone.
  bool privilege_given = false;
  bool max_precision = false;
  bool reads_counts = false;
  std::optional<std::string> call_graph;
  std::optional<bool> inherit;

  // What it is for, where we added it ourselves.
  bool sideband = false;     // It runs on while the others are paused.
  bool everywhere = false;   // It watches the CPUs and threads that -C and -t leave out, too.
  bool cpu_wide = false;     // It watches CPUs even though the target is tasks.
  bool others_only = false;  // The recorder's own samples are left out.
};

// Sets the fields of `pmu`'s format, and the terms that all events take. `pmu` may be null.
Result<> ApplyTerms(std::span<const Term> terms, const Pmu* pmu, EventConfig& event);

inline constexpr std::string_view kModifierLetters = "ukhIGHpPSDWe";

// "ukpp"
Result<> ApplyModifiers(std::string_view modifiers, EventConfig& event);

// perf_event_open(2), with O_CLOEXEC. On failure the descriptor is invalid, and errno says why.
UniqueFd OpenPerfEvent(Attr attr, int pid, int cpu, int group = -1, unsigned long flags = 0);

}  // namespace auxreel
