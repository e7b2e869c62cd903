// What a recording of the daemon's keeps as profiles. Plain data.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "decoder/profile/labels.h"

namespace auxreel {

inline constexpr std::chrono::milliseconds kShortestInterval{100};
inline constexpr std::chrono::hours kLongestInterval{24};
inline constexpr std::chrono::days kDefaultRetain{7};
inline constexpr std::uint64_t kMinHistoryBytes = 64 << 10;
inline constexpr std::uint64_t kDefaultHistoryBytes = std::uint64_t{1} << 30;

struct HistorySpec {
  std::optional<std::chrono::nanoseconds> interval;  // Without one, it keeps none.
  std::optional<std::chrono::nanoseconds> retain;
  ProfileLabels labels;
  std::string cost;  // Of a trace: "cpu" or "instructions". Empty means the first.
  std::optional<std::uint64_t> max_bytes;

  // The recording's own, which the daemon fills in. The profiles are in a folder below it.
  std::string folder;
};

}  // namespace auxreel
