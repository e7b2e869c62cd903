#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "decoder/pt/clock.h"
#include "decoder/pt/config.h"
#include "decoder/pt/packet_scan.h"
#include "decoder/pt/state.h"
#include "decoder/pt/walker.h"

namespace auxreel::pt {

// The time at each decision of a PacketScan. A timing packet holds from the next decision on.
//
//   packets     TNT 1110      MTC   TIP
//   decided     1  2  3  4          5
//   After()     t0 t0 t0 t0         t1      t0: the clock before the scan; t1: the MTC's time
//
// Each time is converted once and a decision holds its index, so stamping a branch is two loads.
class DecisionTimes {
 public:
  DecisionTimes(const Config& config, const PacketScan& scan, bool has_avx2)
      : config_(config), scan_(scan), has_avx2_(has_avx2) {}

  // Fails at a packet that takes the clock to `until` or needs more bytes, and then returns the
  // decisions before it.
  std::optional<std::uint32_t> Make(const State& state, const Input& input, Tsc until);

  // Of what happens after that many decisions.
  [[nodiscard]] PerfTime After(std::size_t decided) const { return times_[indexes_[decided]]; }

  // The clock at the end, and how many decisions came before the last packet that told the time.
  [[nodiscard]] const Clock& clock() const { return clock_; }
  [[nodiscard]] std::optional<std::uint32_t> told_after() const { return told_after_; }

 private:
  static constexpr std::size_t kIndexesAtOnce = 16;
  class Maker;

  const Config& config_;
  const PacketScan& scan_;
  const bool has_avx2_;
  Clock clock_;
  std::optional<std::uint32_t> told_after_;

  // The first time is that from before the scan.
  std::array<PerfTime, PacketScan::kMaxBytes + 2> times_{};
  std::array<std::uint16_t, PacketScan::kMaxDecisions + kIndexesAtOnce + 1> indexes_{};

  // For each CYC: the cycles since the MTC before it, or the scan's start.
  std::array<std::uint32_t, PacketScan::kMaxBytes> cycles_{};
};

}  // namespace auxreel::pt
