#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "decoder/pt/config.h"
#include "decoder/pt/packet.h"
#include "proto/record/time.h"

namespace auxreel::pt {

// How far a decoder may have to read ahead of a packet to know what it means.
inline constexpr std::size_t kMaxLookahead = 32 << 10;

// The time that TSC, TMA, MTC, CYC and CBR packets tell (SDM, "Tracking Time"). It never goes back.
// Each method that returns a bool says whether the packet told the time at all. `after_cyc` means
// that a CYC came just before, which ties the cycle count to that moment (SDM, "Cycle-Accurate
// Mode"). A plain value, in the State.
class Clock {
 public:
  // Starts afresh. The next TSC packet takes its missing top byte from `reference`.
  void Restart(Tsc reference);

  // `latest` is a TSC from after the packet, if one is known.
  void OnTsc(std::uint64_t low_bits, bool after_cyc, Tsc latest);
  void OnTma(const Config& config, const Packet& packet);
  void OnCbr(const Config& config, std::uint64_t payload);

  bool OnMtc(const Config& config, std::uint8_t mtc) {
    if (!crystal_) return false;
    now_ = std::max(now_, crystal_->Advance(config, mtc));
    return true;
  }

  bool OnCyc(std::uint64_t cycles) {
    cycles_since_anchor_ += cycles;
    if (anchor_ == 0 || ticks_per_cycle_ < 0) return false;
    const double ticks = TicksAfter(cycles_since_anchor_);
    if (ticks < 0x1p64) now_ = std::max(now_, static_cast<std::uint64_t>(ticks));
    return true;
  }

  // Between other timing packets, the time is a function of the cycles alone. This is it, where it
  // holds for up to `most` more cycles, as a value that can live in registers.
  struct Line {
    double origin;
    double slope;
    std::int64_t cycles;
    std::uint64_t least;

    [[nodiscard]] Tsc After(std::int64_t more) const {
      const auto ticks =
          static_cast<std::int64_t>(origin + static_cast<double>(cycles + more) * slope);
      return {std::max(least, static_cast<std::uint64_t>(ticks))};
    }
  };
  [[nodiscard]] std::optional<Line> LineFor(std::uint64_t most) const {
    const std::uint64_t cycles = cycles_since_anchor_ + most;
    if (anchor_ == 0 || ticks_per_cycle_ < 0 || (cycles | cycles_since_anchor_) > INT64_MAX ||
        !(TicksAfter(cycles) < 0x1p63)) {
      return std::nullopt;
    }
    return Line{static_cast<double>(anchor_), ticks_per_cycle_,
                static_cast<std::int64_t>(cycles_since_anchor_), now_};
  }

  // An MTC that follows a CYC, while there is a crystal. It also measures the cycles' rate up to
  // the next such pair in `ahead`. False, and nothing changes, if more bytes are needed to tell.
  bool OnAnchoringMtc(const Config& config, std::uint8_t mtc, PacketParser parser, ByteSpan ahead,
                      bool ends_here);

  // The same, where the next MTC is known to be of such a pair, with only common packets between.
  void OnAnchoringMtc(const Config& config, std::uint8_t mtc, std::uint64_t cycles,
                      std::uint8_t next_mtc);

  // Cycles count from now, at their nominal rate.
  void AnchorCycles();

  // MTC means nothing again until the next TMA.
  void LoseCrystal() { crystal_.reset(); }

  [[nodiscard]] Tsc now() const { return {now_}; }
  [[nodiscard]] Tsc last_tsc() const { return {last_tsc_}; }
  [[nodiscard]] bool has_crystal() const { return crystal_.has_value(); }
  [[nodiscard]] std::uint8_t ratio() const { return static_cast<std::uint8_t>(cbr_payload_); }
  [[nodiscard]] std::uint16_t cbr_payload() const { return cbr_payload_; }

  // Whether all later packets will give both the same times.
  [[nodiscard]] bool EquivalentTo(const Clock& other, const Config& config) const;

 private:
  // The crystal clock that MTC packets count.
  struct Crystal {
    std::uint64_t origin = 0;  // The TSC at an MTC edge.
    std::uint64_t elapsed = 0;
    std::uint32_t last_mtc = 0;
    bool from_tma = true;  // So `last_mtc` may lack its top bits.

    std::uint64_t Advance(const Config& config, std::uint8_t mtc) {
      if (from_tma && config.mtc_shift > 8) [[unlikely]] {
        // TMA has only 16 bits of the crystal clock. Take the others from the first MTC after it.
        const std::uint32_t lowest_missing = 1U << (16 - config.mtc_shift);
        last_mtc |= mtc & ~(lowest_missing - 1);
        if (last_mtc >= mtc) last_mtc = (last_mtc - lowest_missing) & 0xff;
      }
      from_tma = false;
      const std::uint64_t periods = ((mtc - last_mtc - 1) & 0xff) + 1;  // No change is a whole lap.
      last_mtc = mtc;
      elapsed += periods << config.mtc_shift;
      return origin + CrystalToTicks(config, elapsed);
    }
    bool operator==(const Crystal&) const = default;
  };

  static std::uint64_t CrystalToTicks(const Config& config, std::uint64_t count) {
    const std::uint64_t denominator = config.tsc_ctc_denominator;
    if (denominator == 1) return count * config.tsc_ctc_numerator;
    if (count <= UINT32_MAX) return count * config.tsc_ctc_numerator / denominator;
    return count / denominator * config.tsc_ctc_numerator +
           count % denominator * config.tsc_ctc_numerator / denominator;
  }

  // In floating point, with perf's rounding.
  [[nodiscard]] double TicksAfter(std::uint64_t cycles) const {
    return static_cast<double>(anchor_) + static_cast<double>(cycles) * ticks_per_cycle_;
  }

  bool Calibrate(const Config& config, PacketParser parser, ByteSpan ahead, bool ends_here);
  void MeasureRate(std::uint64_t until, std::uint64_t cycles, double nominal);

  std::uint64_t now_ = 0;
  std::uint64_t last_tsc_ = 0;
  std::optional<std::uint64_t> reference_;
  std::optional<Crystal> crystal_;

  std::uint16_t cbr_payload_ = 0;
  std::uint64_t anchor_ = 0;  // The time from which cycles are counted.
  std::uint64_t cycles_since_anchor_ = 0;
  double nominal_rate_ = -1;     // By CBR. Negative: unknown.
  double ticks_per_cycle_ = -1;  // That, or as measured.
  bool measured_ = false;
};

}  // namespace auxreel::pt
