// The rows of `auxreel list`.
#pragma once

#include <string>
#include <vector>

#include "kernel-iface/capture/host.h"

namespace auxreel {

struct ListedEvent {
  std::string name;    // As -e takes it.
  std::string kind;    // hardware, cache, software, pmu, tracepoint or breakpoint.
  std::string detail;  // Another name for it, or the terms that it takes.
};

// The events that `host` offers.
std::vector<ListedEvent> ListEvents(const Host& host);

}  // namespace auxreel
