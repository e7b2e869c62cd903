#include "decoder/pt/decision_times.h"

#include <algorithm>

#include "base/avx2.h"
#include "decoder/pt/in_groups.h"

namespace auxreel::pt {
namespace {

// Of a CYC with one or two bytes.
std::uint32_t CountOf(const std::uint8_t* cyc) {
  const std::uint32_t first = cyc[0];
  return first >> 3 | ((cyc[1] & 0xfeU) << 4 & -(first >> 2 & 1));
}

}  // namespace

// Once it is inlined, its members are the variables of one function.
class DecisionTimes::Maker {
 public:
  Maker(DecisionTimes& table, const PacketScan& scan, const State& state, const Input& input,
        Tsc until)
      : table_(table), scan_(scan), state_(state), input_(input), until_(until) {}

  std::optional<std::uint32_t> Make() {
    clock_ = state_.clock;
    table_.times_[0] = config_.PerfTimeOf(state_.shown);
    table_.times_[1] = Shown();
    table_.cycles_[1] = {cycles_.total(), cycles_.Settle()};
    const auto due = static_cast<std::size_t>(
        std::ranges::lower_bound(ticks_, scan_.size, {}, &Tick::offset) - ticks_.begin());

    const bool only_mtcs = !scan_.may_have_cyc && !state_.position.after_cyc && config_.time &&
                           clock_.has_crystal() && clock_.now().ticks != 0 && !config_.count_cycles;
    if (const auto reached = only_mtcs ? TakeMtcs(due) : TakeTicks(due)) return reached;
    table_.last_told_ = told_;
    if (stamps_) MakePeriods(due);
    if (config_.count_cycles) GiveCyclesToPeriods(due);
    return std::nullopt;
  }

 private:
  // Both return the decisions before a packet that cannot be taken.
  std::optional<std::uint32_t> TakeMtcs(std::size_t due) {
    Clock clock = clock_;
    const TimeConversion conversion = *config_.time;
    const Tsc shown = state_.shown;
    for (std::size_t tick = 0; tick < due; ++tick) {
      clock.OnMtc(config_, bytes_[ticks_[tick].offset + 1]);
      if (clock.now() >= until_) return ticks_[tick].decided;
      if (stamps_) table_.tick_times_[tick] = conversion.ToPerfTime(std::max(clock.now(), shown));
    }
    clock_ = clock;
    if (due > 0) told_ = &ticks_[due - 1];
    return std::nullopt;
  }

  std::optional<std::uint32_t> TakeTicks(std::size_t due) {
    for (std::size_t first = 0, mtc = SumCycles(0); first < due;) {
      if (!TakeCycs(first, std::min(mtc, due))) return told_->decided;
      if (mtc >= due) break;
      const std::size_t next = SumCycles(first = mtc + 1);
      if (!(clock_.has_crystal() ? TakeMtc(mtc, next) : Tell(mtc))) return ticks_[mtc].decided;
      mtc = next;
    }
    return std::nullopt;
  }

  // Returns the next MTC, or the end.
  std::size_t SumCycles(std::size_t tick) {
    for (std::uint32_t sum = 0; tick < ticks_.size() && !IsMtc(tick); ++tick) {
      table_.sums_[tick] = sum += CountOf(bytes_ + ticks_[tick].offset);
    }
    return tick;
  }

  bool TakeCycs(std::size_t first, std::size_t end) {
    if (first == end) return true;
    const std::uint32_t all = table_.sums_[end - 1];
    auto line = clock_.LineFor(all);
    if (!line || !config_.time || config_.count_cycles) return TakeCycsOneByOne(first, end);
    const TimeConversion conversion = *config_.time;
    line->least = std::max(line->least, state_.shown.ticks);
    if (line->After(all) >= until_) {
      while (line->After(table_.sums_[first]) < until_) ++first;
      told_ = &ticks_[first];
      return false;
    }
    for (std::size_t tick = first; stamps_ && tick < end; ++tick) {
      table_.tick_times_[tick] = conversion.ToPerfTime(line->After(table_.sums_[tick]));
    }
    told_ = &ticks_[end - 1];
    return clock_.OnCyc(all);
  }

  bool TakeCycsOneByOne(std::size_t first, std::size_t end) {
    for (std::size_t tick = first; tick < end; ++tick) {
      const std::uint32_t count = CountOf(bytes_ + ticks_[tick].offset);
      cycles_.OnCyc(count, /*tracing=*/true);
      if (clock_.OnCyc(count)) told_ = &ticks_[tick];
      if (!Tell(tick)) return false;
    }
    return true;
  }

  // The next MTC has nearly always been scanned too, which spares reading ahead for the rate.
  bool TakeMtc(std::size_t tick, std::size_t next) {
    const std::size_t offset = ticks_[tick].offset;
    const std::uint8_t mtc = bytes_[offset + 1];
    if (!FollowsCyc(tick)) {
      clock_.OnMtc(config_, mtc);
      if (config_.count_cycles) cycles_.OnCrystal(config_, clock_, /*tracing=*/true);
    } else if (next < ticks_.size() && FollowsCyc(next)) {
      clock_.OnAnchoringMtc(config_, mtc, table_.sums_[next - 1], bytes_[ticks_[next].offset + 1]);
    } else if (!clock_.OnAnchoringMtc(config_, mtc, state_.position.parser,
                                      input_.bytes.subspan(offset + 2), input_.ends_here)) {
      return false;
    }
    told_ = &ticks_[tick];
    return Tell(tick);
  }

  bool Tell(std::size_t tick) {
    if (stamps_) table_.tick_times_[tick] = Shown();
    if (config_.count_cycles) table_.tick_cycles_[tick] = {cycles_.total(), cycles_.Settle()};
    return clock_.now() < until_;
  }

  // Of several packets between two decisions, the last one counts.
  void MakePeriods(std::size_t ticks) {
    const auto marks = std::span(table_.marks_).first(scan_.decisions() / 32 + 1);
    std::ranges::fill(marks, Marks{});
    std::uint32_t begun = table_.begins_[1] = scan_.start_holds_after;
    std::uint32_t bits = marks[begun / 32].bits = 1U << begun % 32;
    std::size_t period = 1;
    const PerfTime* time = table_.tick_times_.data();
    const auto holds_after = [&](std::size_t tick) { return ticks_[tick].holds_after; };
    InGroups<4>(ticks, holds_after, [&](std::uint32_t after) {
      period += after != begun ? 1 : 0;
      bits = (bits & -std::uint32_t{(after ^ begun) < 32}) | 1U << after % 32;
      begun = after;
      table_.begins_[period] = static_cast<std::uint16_t>(after);
      table_.times_[period] = *time++;
      marks[after / 32].bits = bits;
    });
    table_.last_period_ = period;
    unsigned count = 0;
    for (Marks& some : marks)
      some.up_to_end = count += static_cast<unsigned>(std::popcount(some.bits));
  }

  void GiveCyclesToPeriods(std::size_t ticks) {
    std::size_t period = 1;
    for (std::size_t tick = 0; tick < ticks; ++tick) {
      if (ticks_[tick].holds_after != table_.begins_[period]) table_.cycles_[++period] = {};
      Cycles& cycles = table_.cycles_[period];
      cycles = {table_.tick_cycles_[tick].total, cycles.told || table_.tick_cycles_[tick].told};
    }
  }

  [[nodiscard]] PerfTime Shown() const {
    return config_.PerfTimeOf(std::max(clock_.now(), state_.shown));
  }

  // With nothing but padding between.
  [[nodiscard]] bool FollowsCyc(std::size_t tick) const {
    if (tick == 0 ? !state_.position.after_cyc : IsMtc(tick - 1)) return false;
    const std::uint8_t* from = bytes_;
    if (tick > 0) {
      from += ticks_[tick - 1].offset;
      from += IsOneByteCyc(*from) ? 1 : 2;
    }
    return std::all_of(from, bytes_ + ticks_[tick].offset,
                       [](std::uint8_t byte) { return byte == 0; });
  }
  [[nodiscard]] bool IsMtc(std::size_t tick) const {
    return bytes_[ticks_[tick].offset] == kMtcOpcode;
  }

  DecisionTimes& table_;
  const PacketScan& scan_;
  const State& state_;
  const Input& input_;
  const Tsc until_;
  const Config& config_ = table_.config_;
  const bool stamps_ =
      config_.wanted_branches != 0 || config_.instruction_period != 0 || config_.count_cycles;
  Clock& clock_ = table_.clock_;
  CycleCounter cycles_ = state_.cycles;
  const std::span<const Tick> ticks_ = scan_.ticks();
  const std::uint8_t* const bytes_ = scan_.bytes;
  const Tick* told_ = nullptr;
};

std::optional<std::uint32_t> DecisionTimes::Make(const PacketScan& scan, const State& state,
                                                 const Input& input, Tsc until) {
  return WithAvx2If(has_avx2_, [&] { return Maker(*this, scan, state, input, until).Make(); });
}

}  // namespace auxreel::pt
