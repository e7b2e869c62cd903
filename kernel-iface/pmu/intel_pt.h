#pragma once

#include <string_view>

#include "base/result.h"
#include "kernel-iface/pmu/sysfs.h"
#include "proto/event/session.h"

// What is particular to the intel_pt PMU.
namespace auxreel {

inline constexpr std::string_view kIntelPt = "intel_pt";

// The config that an event's terms start from, which is perf's.
void SetPtDefaults(const Pmu& pmu, Attr& attr);

// Has the CPU write a PSB as often as it can, so that short pieces of trace hold one, unless the
// user chose another period than the default.
void SetShortestPsbPeriod(const Pmu& pmu, Attr& attr);

// Refuses, by name, a term that the CPU's capabilities rule out.
Result<> CheckPtTerms(const Pmu& pmu, const Attr& attr);

// The part of a PtInfo that follows from the PMU alone.
PtInfo DescribePt(const Pmu& pmu);

}  // namespace auxreel
