#pragma once

#include <cstdint>

#include "proto/event/session.h"
#include "proto/record/attr.h"
#include "proto/record/time.h"

// The CPU that the emulator pretends to be: 3 GHz, and one instruction a cycle.
namespace auxreel::emulator {

inline constexpr std::uint64_t kTicksPerNanosecond = 3;
inline constexpr std::uint8_t kBusRatio = 30;
inline constexpr std::uint64_t kTicksPerCrystalTick = 125;
inline constexpr TimeConversion kTimeConversion{.shift = 31, .mult = 715'827'883};

inline constexpr std::uint64_t kFirstTick = 3'000'000'000;
inline constexpr std::uint64_t kSyscallTicks = 1500;

// Separates a record from the trace around it, so that their order survives rounding to
// nanoseconds and back.
inline constexpr std::uint64_t kRecordTicks = 30;

inline constexpr std::uint32_t kPmuType = 8;
inline constexpr std::uint64_t kEventId = 1;

// Fields of the event's config that only the writer of a trace looks at.
inline constexpr int kCycThresholdShift = 19;
inline constexpr int kPsbPeriodShift = 24;

constexpr PerfTime TimeOf(std::uint64_t tick) { return kTimeConversion.ToPerfTime(Tsc{tick}); }

// The one event of an emulated recording.
inline Attr EventAttr(std::uint64_t config) {
  Attr attr;
  attr.type = kPmuType;
  attr.config = config;
  attr.sample_period = 1;
  attr.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_IDENTIFIER;
  attr.read_format = PERF_FORMAT_ID;
  attr.exclude_kernel = attr.exclude_hv = 1;
  attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = attr.sample_id_all = 1;
  return attr;
}

}  // namespace auxreel::emulator
