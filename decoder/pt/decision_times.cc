#include "decoder/pt/decision_times.h"

#include <algorithm>
#include <cstring>

#include "base/avx2.h"

namespace auxreel::pt {
namespace {

// Of a CYC with one or two bytes.
std::uint32_t CyclesOf(const std::uint8_t* cyc) {
  const std::uint32_t first = cyc[0];
  return first >> 3 | ((cyc[1] & 0xfeU) << 4 & -(first >> 2 & 1));
}

}  // namespace

// Once it is inlined, its members are the variables of one function.
class DecisionTimes::Maker {
 public:
  Maker(DecisionTimes& table, const State& state, const Input& input, Tsc until)
      : table_(table), state_(state), input_(input), until_(until) {}

  std::optional<std::uint32_t> Make() {
    clock_ = state_.clock;
    table_.times_[0] = config_.PerfTimeOf(state_.shown);
    table_.times_[1] = config_.PerfTimeOf(std::max(clock_.now(), state_.shown));
    const auto due =
        static_cast<std::size_t>(std::ranges::lower_bound(ticks_, scan_.bytes()) - ticks_.begin());

    for (std::size_t first = 0, mtc = CountCycles(0); first < due;) {
      if (!TakeCycs(first, std::min(mtc, due))) return since_;
      if (mtc >= due) break;
      const std::size_t next = CountCycles(first = mtc + 1);
      if (clock_.has_crystal() && !TakeMtc(mtc, next)) return DecisionsBefore(mtc);
      mtc = next;
    }
    table_.told_after_ = latest_ > 1 ? std::optional(since_) : std::nullopt;
    HoldUntil(scan_.decisions());
    return std::nullopt;
  }

 private:
  // Returns the next MTC, or the end.
  std::size_t CountCycles(std::size_t tick) {
    for (std::uint32_t sum = 0; tick < ticks_.size() && !IsMtc(tick); ++tick) {
      table_.cycles_[tick] = sum += CyclesOf(bytes_ + ticks_[tick]);
    }
    return tick;
  }

  bool TakeCycs(std::size_t first, std::size_t end) {
    if (first == end) return true;
    const std::uint32_t all = table_.cycles_[end - 1];
    auto line = clock_.LineFor(all);
    if (!line || !config_.time) {
      for (std::size_t tick = first; tick < end; ++tick) {
        if (clock_.OnCyc(CyclesOf(bytes_ + ticks_[tick])) && !Tell(tick)) return false;
      }
      return true;
    }
    const TimeConversion conversion = *config_.time;
    line->least = std::max(line->least, state_.shown.ticks);
    for (std::size_t tick = first; tick < end; ++tick) {
      const Tsc now = line->After(table_.cycles_[tick]);
      if (!Tell(tick, now, conversion.ToPerfTime(now))) return false;
    }
    return clock_.OnCyc(all);
  }

  // The next MTC has nearly always been scanned too, which spares reading ahead for the rate.
  bool TakeMtc(std::size_t tick, std::size_t next) {
    const std::uint8_t mtc = bytes_[ticks_[tick] + 1];
    if (!FollowsCyc(tick)) {
      clock_.OnMtc(config_, mtc);
    } else if (next < ticks_.size() && FollowsCyc(next)) {
      clock_.OnAnchoringMtc(config_, mtc, table_.cycles_[next - 1], bytes_[ticks_[next] + 1]);
    } else if (!clock_.OnAnchoringMtc(config_, mtc, state_.position.parser,
                                      input_.bytes.subspan(ticks_[tick] + 2U), input_.ends_here)) {
      return false;
    }
    return Tell(tick);
  }

  bool Tell(std::size_t tick) {
    return Tell(tick, clock_.now(), config_.PerfTimeOf(std::max(clock_.now(), state_.shown)));
  }

  bool Tell(std::size_t tick, Tsc now, PerfTime shown) {
    HoldUntil(DecisionsBefore(tick));
    table_.times_[++latest_] = shown;
    return now < until_;
  }

  // What is written past `decided`, the next call overwrites.
  void HoldUntil(std::uint32_t decided) {
    using Indexes = std::uint16_t __attribute__((vector_size(2 * kIndexesAtOnce)));
    const Indexes indexes = Indexes{} + static_cast<std::uint16_t>(latest_);
    std::memcpy(&table_.indexes_[since_ + std::size_t{1}], &indexes, sizeof indexes);
    for (std::size_t at = since_ + kIndexesAtOnce; at < decided; at += kIndexesAtOnce)
        [[unlikely]] {
      std::memcpy(&table_.indexes_[at + 1], &indexes, sizeof indexes);
    }
    since_ = decided;
  }

  [[nodiscard]] bool FollowsCyc(std::size_t tick) const {
    if (tick == 0) return state_.position.after_cyc && DecisionsBefore(tick) == 0;
    return !IsMtc(tick - 1) && DecisionsBefore(tick - 1) == DecisionsBefore(tick);
  }
  [[nodiscard]] bool IsMtc(std::size_t tick) const { return bytes_[ticks_[tick]] == kMtcOpcode; }
  [[nodiscard]] std::uint32_t DecisionsBefore(std::size_t tick) const {
    return scan_.DecisionsBefore(ticks_[tick]);
  }

  DecisionTimes& table_;
  const State& state_;
  const Input& input_;
  const Tsc until_;
  const Config& config_ = table_.config_;
  const PacketScan& scan_ = table_.scan_;
  Clock& clock_ = table_.clock_;
  const std::span<const std::uint16_t> ticks_ = scan_.ticks();
  const std::uint8_t* const bytes_ = reinterpret_cast<const std::uint8_t*>(input_.bytes.data());
  std::size_t latest_ = 1;   // Of the times.
  std::uint32_t since_ = 0;  // The decisions before it.
};

std::optional<std::uint32_t> DecisionTimes::Make(const State& state, const Input& input,
                                                 Tsc until) {
  return WithAvx2If(has_avx2_, [&] { return Maker(*this, state, input, until).Make(); });
}

}  // namespace auxreel::pt
