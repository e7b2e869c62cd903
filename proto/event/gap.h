#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "proto/record/time.h"

namespace auxreel {

// The values are stored in files.
enum class GapCause : std::uint8_t {
  kOverflow,    // The CPU's own trace buffer overflowed.
  kAuxFull,     // The AUX area was full, so the kernel stopped tracing.
  kRingFull,    // The data ring was full, so the kernel dropped records.
  kNoCode,      // The code that ran is not to be had.
  kBadTrace,    // The trace is damaged, or does not fit the code.
  kOverload,    // One of our queues was full.
  kSlowClient,  // This subscriber fell behind.
  kNoPsb,       // Trace with no PSB before it, which is where decoding can start.
  kNoThread,    // No record tells which thread ran.
};

inline constexpr std::array<std::string_view, 9> kGapCauseNames{
    "overflow", "aux-full",    "ring-full", "no-code",  "bad-trace",
    "overload", "slow-client", "no-psb",    "no-thread"};

constexpr std::string_view NameOf(GapCause cause) {
  return kGapCauseNames[static_cast<std::size_t>(cause)];
}

// The codes of AUXTRACE_ERROR records.
enum class TraceError : std::uint8_t {
  kNone = 0,  // The gap is not in a trace.
  kBadPacket = 3,
  kNoCode = 5,
  kMismatch = 6,
  kOverflow = 7,
  kLost = 8,
  kUnknown = 9,
  kEndlessLoop = 10,
  kBadEmulatedPtwrite = 11,
};

constexpr GapCause CauseOf(TraceError error) {
  if (error == TraceError::kOverflow) return GapCause::kOverflow;
  if (error == TraceError::kLost) return GapCause::kAuxFull;
  return error == TraceError::kNoCode ? GapCause::kNoCode : GapCause::kBadTrace;
}

// Something that happened and that we cannot show. Unknown fields keep their defaults.
struct Gap {
  GapCause cause = GapCause::kBadTrace;
  TraceError error = TraceError::kNone;
  PerfTime time;
  std::int32_t cpu = -1;
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::uint64_t ip = 0;
  std::uint64_t count = 0;  // Of records or events.
  std::uint64_t bytes = 0;  // Of trace.
};

}  // namespace auxreel
