#include "decoder/pt/clock.h"

namespace auxreel::pt {
namespace {

constexpr std::uint64_t kTscWrap = std::uint64_t{1} << 56;

// The value with these low 56 bits that is nearest to `reference`.
std::uint64_t NearestTsc(std::uint64_t low_bits, std::uint64_t reference) {
  const std::uint64_t tsc = low_bits | (reference & ~(kTscWrap - 1));
  if (tsc < reference && reference - tsc > kTscWrap / 2) return tsc + kTscWrap;
  if (tsc > reference && tsc - reference > kTscWrap / 2 && tsc >= kTscWrap) return tsc - kTscWrap;
  return tsc;
}

double NominalRate(const Config& config, std::uint8_t ratio) {
  return ratio == 0 ? -1 : static_cast<double>(config.max_non_turbo_ratio) / ratio;
}

// Whether the core may have stopped, or the clock may have been set, at this packet.
bool BreaksCalibration(PacketType type) {
  using enum PacketType;
  return type == kTsc || type == kTma || type == kTipDisable || type == kTraceStop ||
         type == kExstop || type == kMwait || type == kPwre || type == kPwrx || type == kOverflow ||
         type == kBad;
}

}  // namespace

void Clock::Restart(Tsc reference) {
  now_ = 0;
  reference_ = reference.ticks;
  crystal_.reset();
}

void Clock::OnTsc(std::uint64_t low_bits, bool after_cyc, Tsc latest) {
  // TSC and MTC come from different clocks, so one may slip behind the other by a little.
  constexpr std::uint64_t kSlip = 0x10000;
  crystal_.reset();
  if (reference_) {
    now_ = last_tsc_ = NearestTsc(low_bits, *reference_);
    reference_.reset();
  } else {
    last_tsc_ = low_bits | (now_ & ~(kTscWrap - 1));
    const bool wrapped =
        last_tsc_ + kSlip <= now_ &&
        (latest.ticks == 0 ? now_ - last_tsc_ > kTscWrap / 2 : last_tsc_ + kTscWrap < latest.ticks);
    if (wrapped) last_tsc_ += kTscWrap;
    now_ = std::max(now_, last_tsc_);
  }
  if (after_cyc) AnchorCycles();
}

void Clock::OnTma(const Config& config, const Packet& packet) {
  if (config.tsc_ctc_denominator == 0) return;
  const std::uint64_t since_edge = packet.payload & ((std::uint64_t{1} << config.mtc_shift) - 1);
  crystal_ = {.origin = last_tsc_ - packet.detail - CrystalToTicks(config, since_edge),
              .last_mtc = static_cast<std::uint8_t>(packet.payload >> config.mtc_shift)};
}

bool Clock::OnAnchoringMtc(const Config& config, std::uint8_t mtc, PacketParser parser,
                           ByteSpan ahead, bool ends_here) {
  Clock moved = *this;
  moved.OnMtc(config, mtc);
  moved.AnchorCycles();
  if (!moved.Calibrate(config, parser, ahead, ends_here)) return false;
  *this = moved;
  return true;
}

void Clock::OnAnchoringMtc(const Config& config, std::uint8_t mtc, std::uint64_t cycles,
                           std::uint8_t next_mtc) {
  OnMtc(config, mtc);
  AnchorCycles();
  MeasureRate(Crystal(*crystal_).Advance(config, next_mtc), cycles, nominal_rate_);
}

void Clock::OnCbr(const Config& config, std::uint64_t payload) {
  const std::uint8_t before = ratio();
  cbr_payload_ = static_cast<std::uint16_t>(payload);
  if (ratio() == before) return;
  nominal_rate_ = NominalRate(config, ratio());
  if (!measured_) ticks_per_cycle_ = nominal_rate_;
  anchor_ = now_;
  cycles_since_anchor_ = 0;
}

void Clock::AnchorCycles() {
  anchor_ = now_;
  cycles_since_anchor_ = 0;
  ticks_per_cycle_ = nominal_rate_;
  measured_ = false;
}

bool Clock::Calibrate(const Config& config, PacketParser parser, ByteSpan ahead, bool ends_here) {
  const bool all_is_here = ends_here || ahead.size() >= kMaxLookahead;
  ahead = ahead.first(std::min(ahead.size(), kMaxLookahead));
  Crystal crystal = *crystal_;
  std::uint64_t time = now_;
  std::uint64_t cycles = 0;
  std::uint8_t seen_ratio = 0;
  for (bool after_cyc = false;;) {
    const Packet packet = parser.Take(ahead);
    if (packet.type == PacketType::kIncomplete) return all_is_here;
    if (BreaksCalibration(packet.type)) return true;
    if (packet.type == PacketType::kCyc) cycles += packet.payload;
    if (packet.type == PacketType::kCbr) {
      const auto ratio = static_cast<std::uint8_t>(packet.payload);
      if (seen_ratio != 0 && ratio != seen_ratio) return true;
      seen_ratio = ratio;
    }
    if (packet.type == PacketType::kMtc) {
      const std::uint64_t next = crystal.Advance(config, static_cast<std::uint8_t>(packet.payload));
      if (next < time) return true;
      time = next;
      if (after_cyc) break;
    }
    if (packet.type != PacketType::kPad) after_cyc = packet.type == PacketType::kCyc;
  }
  MeasureRate(time, cycles, seen_ratio != 0 ? NominalRate(config, seen_ratio) : nominal_rate_);
  return true;
}

void Clock::MeasureRate(std::uint64_t until, std::uint64_t cycles, double nominal) {
  // A rate this far above the nominal one means that the core stood still in between.
  constexpr double kLargestExcess = 1.25;
  if (until < now_ || cycles == 0) return;
  const double rate = static_cast<double>(until - now_) / static_cast<double>(cycles);
  if (nominal >= 0 && rate / nominal > kLargestExcess) return;
  ticks_per_cycle_ = rate;
  measured_ = true;
}

bool Clock::EquivalentTo(const Clock& other, const Config& config) const {
  const bool same_cycles =
      anchor_ == other.anchor_ && cycles_since_anchor_ == other.cycles_since_anchor_ &&
      ticks_per_cycle_ == other.ticks_per_cycle_ && measured_ == other.measured_;
  return now_ == other.now_ && last_tsc_ == other.last_tsc_ && crystal_ == other.crystal_ &&
         reference_.has_value() == other.reference_.has_value() &&
         cbr_payload_ == other.cbr_payload_ && (same_cycles || !config.has_cyc);
}

}  // namespace auxreel::pt
