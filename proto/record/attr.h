// perf_event_attr, the same whichever kernel headers we are built with.
#pragma once

#include <linux/perf_event.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace auxreel {

inline constexpr std::uint32_t kPortableAttrSize = 128;  // The largest that perf 6.1 accepts.
inline constexpr std::uint32_t kMaxAttrSize = 160;

// For fields whose names change with the system's headers.
inline constexpr std::size_t kAttrFlagsOffset = 40;
inline constexpr std::size_t kAuxActionOffset = 116;

// A zeroed perf_event_attr, with room for fields that are newer than the system's headers.
// `size` says how many bytes count.
struct Attr : perf_event_attr {
  Attr() : perf_event_attr{} { size = kPortableAttrSize; }

  // Whether samples have any of these PERF_SAMPLE_ fields.
  [[nodiscard]] bool Has(std::uint64_t fields) const { return (sample_type & fields) != 0; }

  std::array<std::byte, kMaxAttrSize - sizeof(perf_event_attr)> newer{};
};

}  // namespace auxreel
