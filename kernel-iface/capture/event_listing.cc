#include "kernel-iface/capture/event_listing.h"

#include <algorithm>

#include "proto/record/event_names.h"

namespace auxreel {
namespace {

// Only the driver knows which of the generic events a CPU has. If we may not ask, all are shown.
bool Offers(const Host& host, const GenericEvent& generic, bool may_ask) {
  if (generic.type != PERF_TYPE_SOFTWARE && host.catalog.pmus.Cores().empty()) return false;
  const auto events = ResolveEvents(generic.name + ":u", host.catalog);
  return !may_ask || (events && std::ranges::any_of(*events, [&](EventConfig event) {
                        event.attr.disabled = 1;
                        return host.accepts(event.attr);
                      }));
}

void AddPmu(const Pmu& pmu, std::vector<ListedEvent>& events) {
  std::string terms;
  for (const auto& [name, field] : pmu.format) {
    terms += fmt::format("{} {}", terms.empty() ? "terms:" : "", name);
    if (field.max() > 1) terms += "=N";
  }
  if (!terms.empty()) events.push_back({pmu.name + "//", "pmu", terms});
  for (const auto& [alias, meaning] : pmu.aliases) {
    events.push_back({fmt::format("{}/{}/", pmu.name, alias), "pmu", meaning});
  }
}

}  // namespace

std::vector<ListedEvent> ListEvents(const Host& host) {
  std::vector<ListedEvent> events;
  const bool may_ask = host.accepts(DummyAttr());
  for (const GenericEvent& generic : GenericEvents()) {
    if (!Offers(host, generic, may_ask)) continue;
    const char* kind = generic.type == PERF_TYPE_HARDWARE   ? "hardware"
                       : generic.type == PERF_TYPE_SOFTWARE ? "software"
                                                            : "cache";
    events.push_back({generic.name, kind, generic.alias.empty() ? "" : "or " + generic.alias});
  }
  if (!host.catalog.pmus.Cores().empty()) {
    events.push_back({"rNNNN", "hardware", "a raw event, in hexadecimal"});
  }
  for (const Pmu& pmu : host.catalog.pmus.all()) AddPmu(pmu, events);
  if (host.catalog.pmus.Find("breakpoint") != nullptr) {
    events.push_back({"mem:ADDRESS[/LENGTH][:rwx]", "breakpoint"});
  }
  if (const auto& tracefs = host.catalog.tracefs) {
    for (const KernelTracepoint& tracepoint : tracefs->Match("*", "*")) {
      events.push_back({tracepoint.FullName(), "tracepoint"});
    }
  }
  return events;
}

}  // namespace auxreel
