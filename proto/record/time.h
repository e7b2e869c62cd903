// The two clocks of a recording, as types that cannot be mixed up.
#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <ctime>

namespace auxreel {

// Nanoseconds on the clock of perf records. Zero means that there is no time.
struct PerfTime {
  std::uint64_t ns = 0;
  friend constexpr auto operator<=>(PerfTime, PerfTime) = default;
};

inline constexpr PerfTime kEndOfTime{UINT64_MAX};

std::chrono::nanoseconds ReadClock(clockid_t clock);

// On CLOCK_MONOTONIC.
PerfTime MonotonicNow();

// For looking things up as of a record's time, which it may lack.
constexpr PerfTime OrLatest(PerfTime time) { return time.ns != 0 ? time : kEndOfTime; }

// A reading of the CPU's time stamp counter.
struct Tsc {
  std::uint64_t ticks = 0;
  friend constexpr auto operator<=>(Tsc, Tsc) = default;
};

// The linear relation between the two, as the kernel publishes it. Sums wrap, because `zero` may
// stand for a negative number.
struct TimeConversion {
  std::uint16_t shift = 0;
  std::uint32_t mult = 1;
  std::uint64_t zero = 0;

  [[nodiscard]] constexpr PerfTime ToPerfTime(Tsc tsc) const {
    // In halves, since a shift of 128 bits takes AMD's CPUs several times as long.
    const __uint128_t product = __uint128_t{tsc.ticks} * mult;
    const auto high = static_cast<std::uint64_t>(product >> 64) << 1 << (~shift & 63);
    return {zero + (high | static_cast<std::uint64_t>(product) >> (shift & 63))};
  }
  [[nodiscard]] constexpr Tsc ToTsc(PerfTime time) const {
    if (mult == 0) return {};
    return {static_cast<std::uint64_t>((__uint128_t{time.ns - zero} << (shift & 63)) / mult)};
  }
};

}  // namespace auxreel
