#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>

#include "decoder/pt/clock.h"
#include "decoder/pt/config.h"
#include "decoder/pt/packet_scan.h"
#include "decoder/pt/state.h"
#include "decoder/pt/walker.h"

namespace auxreel::pt {

// The time at each decision of a PacketScan. A timing packet holds from the next decision on, which
// begins a period. Period 0 is what runs before the first decision.
//
//   packets       TNT 1110      MTC   TIP
//   decided    0  1  2  3  4          5
//   period     0  1  1  1  1          2      1: the clock before the scan; 2: the MTC's time
//
// Each time is converted once. A bit marks each decision after which a period begins, so a branch
// finds its own by counting bits. Owned by one worker.
class DecisionTimes {
 public:
  // For Config::count_cycles.
  struct Cycles {
    std::uint64_t total;
    bool told;  // By the packets that began the period.
  };

  DecisionTimes(const Config& config, bool has_avx2) : config_(config), has_avx2_(has_avx2) {}

  // Fails at a packet that takes the clock to `until` or needs more bytes, and then returns the
  // decisions before it.
  std::optional<std::uint32_t> Make(const PacketScan& scan, const State& state, const Input& input,
                                    Tsc until);

  // Of what happens after that many decisions.
  [[nodiscard]] std::size_t PeriodAt(std::uint32_t decided) const {
    const Marks& marks = marks_[decided / 32];
    return marks.up_to_end - static_cast<unsigned>(std::popcount(marks.bits >> decided % 32));
  }

  // The periods are known only if the Config wants branches or instructions.
  [[nodiscard]] std::size_t last_period() const { return last_period_; }
  [[nodiscard]] PerfTime TimeOf(std::size_t period) const { return times_[period]; }
  [[nodiscard]] std::uint32_t DecidedBefore(std::size_t period) const { return begins_[period]; }
  [[nodiscard]] const Cycles& CyclesOf(std::size_t period) const { return cycles_[period]; }

  // The clock at the end, and the last packet that told the time, if any did.
  [[nodiscard]] const Clock& clock() const { return clock_; }
  [[nodiscard]] const Tick* last_told() const { return last_told_; }

 private:
  static constexpr std::size_t kMostPeriods = PacketScan::kMaxBytes + 2;
  class Maker;

  // Of 32 decisions.
  struct Marks {
    std::uint32_t bits;
    std::uint32_t up_to_end;
  };

  const Config& config_;
  const bool has_avx2_;
  Clock clock_;
  const Tick* last_told_ = nullptr;

  std::size_t last_period_ = 0;
  std::array<Marks, PacketScan::kMaxDecisions / 32 + 1> marks_{};
  std::array<PerfTime, kMostPeriods> times_{};
  std::array<std::uint16_t, kMostPeriods> begins_{};
  std::array<Cycles, kMostPeriods> cycles_{};

  // For each CYC: the cycles since the MTC before it, or the scan's start.
  std::array<std::uint32_t, PacketScan::kMaxBytes> sums_{};

  // For each tick.
  std::array<PerfTime, PacketScan::kMaxBytes> tick_times_{};
  std::array<Cycles, PacketScan::kMaxBytes> tick_cycles_{};
};

}  // namespace auxreel::pt
