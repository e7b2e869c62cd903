#pragma once

#include <cstdint>

namespace auxreel::virtual_pt {

// SDM vol. 3C, "IA32_RTIT_CTL MSR".
struct TraceControl {
  enum class RangeUse : std::uint8_t { kNone, kFilter, kStop };

  [[nodiscard]] bool enabled() const { return Bit(0); }
  [[nodiscard]] bool cyc() const { return Bit(1); }
  [[nodiscard]] bool kernel() const { return Bit(2); }
  [[nodiscard]] bool user() const { return Bit(3); }
  [[nodiscard]] bool fup_on_ptw() const { return Bit(5); }
  [[nodiscard]] bool topa() const { return Bit(8); }
  [[nodiscard]] bool mtc() const { return Bit(9); }
  [[nodiscard]] bool tsc() const { return Bit(10); }
  [[nodiscard]] bool compresses_returns() const { return !Bit(11); }
  [[nodiscard]] bool ptw() const { return Bit(12); }
  [[nodiscard]] bool branches() const { return Bit(13); }

  [[nodiscard]] std::uint64_t crystal_ticks_per_mtc() const { return 1ULL << Field(14); }
  [[nodiscard]] std::uint64_t cycles_per_cyc() const { return ((1ULL << Field(19)) + 1) / 2; }
  [[nodiscard]] std::uint64_t bytes_per_psb() const { return 2048ULL << Field(24); }

  [[nodiscard]] bool has_ranges() const { return bits >> 32 != 0; }
  [[nodiscard]] RangeUse use_of_range(unsigned range) const {
    return static_cast<RangeUse>(Field(32 + 4 * range));
  }

  [[nodiscard]] bool Bit(unsigned at) const { return (bits >> at & 1) != 0; }
  [[nodiscard]] std::uint64_t Field(unsigned at) const { return bits >> at & 15; }

  std::uint64_t bits = 0;
};

}  // namespace auxreel::virtual_pt
