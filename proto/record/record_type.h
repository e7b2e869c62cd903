#pragma once

#include <cstdint>
#include <string_view>

// Record types beside those of <linux/perf_event.h>.
namespace auxreel::record_type {

inline constexpr std::uint32_t kCallchainDeferred = 22;  // The newest of the kernel's that we know.

// From here on, types are written by tools and have no sample_id trailer.
inline constexpr std::uint32_t kFirstUser = 64;
inline constexpr std::uint32_t kAttr = 64;
inline constexpr std::uint32_t kOwn = 65;  // Once EVENT_TYPE; see own_record.h.
inline constexpr std::uint32_t kTracingData = 66;
inline constexpr std::uint32_t kBuildId = 67;
inline constexpr std::uint32_t kFinishedRound = 68;
inline constexpr std::uint32_t kIdIndex = 69;
inline constexpr std::uint32_t kAuxtraceInfo = 70;
inline constexpr std::uint32_t kAuxtrace = 71;
inline constexpr std::uint32_t kAuxtraceError = 72;
inline constexpr std::uint32_t kEventUpdate = 78;
inline constexpr std::uint32_t kTimeConv = 79;
inline constexpr std::uint32_t kFeature = 80;
inline constexpr std::uint32_t kCompressed = 81;
inline constexpr std::uint32_t kFinishedInit = 82;
inline constexpr std::uint32_t kCompressed2 = 83;

// As `perf report --stats` prints it. Empty for a type that we do not know.
std::string_view NameOf(std::uint32_t type);

}  // namespace auxreel::record_type
