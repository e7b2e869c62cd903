// One moment on three clocks. It dates a jitdump's entries, and tells which files on the recorded
// host are younger than the recording.
#pragma once

#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "decoder/program/image_store.h"
#include "proto/record/time.h"

namespace auxreel {

struct ClockReading {
  // This host's, now.
  static ClockReading Take(const ImageStore::Clock& clock);

  static std::optional<ClockReading> Parse(ByteSpan payload);
  [[nodiscard]] Bytes Encode() const;

  [[nodiscard]] PerfTime FromMonotonic(std::uint64_t ns) const {
    return {ns - monotonic_ns + records.ns};
  }

  std::uint64_t monotonic_ns = 0;
  PerfTime records;  // Zero if the records' clock cannot be read, as an emulator's cannot.
  std::uint64_t wall_ns = 0;
};

}  // namespace auxreel
