// The names of the hardware, cache and software events, such as `cycles`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace auxreel {

// An event that the kernel's ABI names, the same on every host.
struct GenericEvent {
  std::string name;
  std::string alias;
  std::uint32_t type = 0;  // PERF_TYPE_HARDWARE, _SOFTWARE, _HW_CACHE or _RAW.
  std::uint64_t config = 0;
};

const std::vector<GenericEvent>& GenericEvents();

// Also takes a raw event: 'r' and its config in hexadecimal.
std::optional<GenericEvent> FindGenericEvent(std::string_view name);

}  // namespace auxreel
