#include "decoder/program/clock_reading.h"

#include <array>

#include "base/byte_cursor.h"

namespace auxreel {

ClockReading ClockReading::Take(const ImageStore::Clock& clock) {
  ClockReading reading{.monotonic_ns = MonotonicNow().ns,
                       .wall_ns = static_cast<std::uint64_t>(ReadClock(CLOCK_REALTIME).count())};
  if (clock.readable && clock.monotonic) {
    reading.records = {reading.monotonic_ns};
  } else if (clock.readable && clock.tsc) {
    reading.records = clock.tsc->ToPerfTime({__builtin_ia32_rdtsc()});
  }
  return reading;
}

std::optional<ClockReading> ClockReading::Parse(ByteSpan payload) {
  ByteCursor in(payload);
  const ClockReading reading{
      in.Read<std::uint64_t>(), {in.Read<std::uint64_t>()}, in.Read<std::uint64_t>()};
  return in.ok() ? std::optional(reading) : std::nullopt;
}

Bytes ClockReading::Encode() const {
  Bytes payload;
  AppendValue(payload, std::array{monotonic_ns, records.ns, wall_ns});
  return payload;
}

}  // namespace auxreel
