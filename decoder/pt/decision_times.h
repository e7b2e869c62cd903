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
class DecisionTimes {
 public:
  DecisionTimes(const Config& config, const PacketScan& stretch, bool has_avx2)
      : config_(config), stretch_(stretch), has_avx2_(has_avx2) {}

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
  const PacketScan& stretch_;
  const bool has_avx2_;
  Clock clock_;
  std::optional<std::uint32_t> told_after_;

  // The first time is that from before the stretch.
  std::array<PerfTime, PacketScan::kMaxBytes + 2> times_{};
  std::array<std::uint16_t, PacketScan::kMaxDecisions + kIndexesAtOnce + 1> indexes_{};

  // For each CYC: the cycles since the MTC before it, or the stretch's start.
  std::array<std::uint32_t, PacketScan::kMaxBytes> cycles_{};
};

}  // namespace auxreel::pt
