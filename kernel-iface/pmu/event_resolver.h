// From the text of -e to the events of this host.
#pragma once

#include <string_view>
#include <vector>

#include "base/result.h"
#include "kernel-iface/pmu/event_config.h"

namespace auxreel {

// Where events are looked up.
struct EventCatalog {
  explicit EventCatalog(const std::string& sysfs) : pmus(sysfs), tracefs(Tracefs::Find(sysfs)) {}

  PmuCatalog pmus;
  Result<Tracefs> tracefs;
};

inline constexpr std::size_t kMaxEvents = 4096;

Result<EventConfig> MakeTracepointEvent(const Tracefs& tracefs, const KernelTracepoint& tracepoint);

// The events that the text of one -e stands for. A wildcard gives one for each tracepoint. On a
// hybrid CPU, a hardware event gives one for each core type, and so does a group that has one.
Result<std::vector<EventConfig>> ResolveEvents(std::string_view text, const EventCatalog& catalog);

}  // namespace auxreel
