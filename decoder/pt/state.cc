#include "decoder/pt/state.h"

#include <algorithm>
#include <utility>

namespace auxreel::pt {

void ReturnStack::Push(std::uint64_t address) {
  if (addresses.size() == kCapacity) {
    addresses.erase(addresses.begin(), addresses.begin() + kCapacity / 2);
  }
  addresses.push_back(address);
}

std::optional<std::uint64_t> ReturnStack::Pop() {
  if (addresses.empty()) return std::nullopt;
  const std::uint64_t address = addresses.back();
  addresses.pop_back();
  return address;
}

void State::Restart(const Config& config, Tsc reference) {
  position = {
      .parser = {.cyc_may_be_cut = config.errata.skd007, .tma_may_be_junk = config.errata.skz84}};
  position.tells_interrupts = config.has_event_trace && !config.bare;
  returns.addresses.clear();
  held = {};
  skipped = 0;
  clock.Restart(reference);
  period.OnTracingOff();
}

bool State::EquivalentTo(const State& other, const Config& config) const {
  const bool nothing_held = held.event_data.empty() && held.pebs.empty() &&
                            other.held.event_data.empty() && other.held.pebs.empty() &&
                            position.awaiting_fup == 0 && position.parser.item_size == 0;
  const bool same_estimates =
      retired - retired_at_clock == other.retired - other.retired_at_clock &&
      retired - retired_at_settled == other.retired - other.retired_at_settled;
  return offset == other.offset && position == other.position && returns == other.returns &&
         nothing_held && clock.EquivalentTo(other.clock, config) && settled == other.settled &&
         shown == other.shown && shown_ratio == other.shown_ratio && thread == other.thread &&
         branch_time == other.branch_time && (same_estimates || !config.time);
}

bool Splittable(const Config& config) {
  return config.instruction_period == 0 && config.tick_period == 0 && !config.count_cycles &&
         config.switch_address == 0 && config.quick == 0 && !config.log;
}

std::uint64_t SamplePeriod::Countdown(const Config& config, std::uint64_t retired,
                                      std::uint64_t ticks) {
  if (config.instruction_period != 0) return config.instruction_period - (retired - last_);
  if (config.tick_period == 0) return kNever;
  if (!continuous_) ++ticks;
  const std::uint64_t start = ticks & ~(config.tick_period - 1);
  if (start < last_) return config.tick_period;
  if (start > last_) {
    if (continuous_) return 1;
    last_ = start;
    continuous_ = true;
  }
  return start + config.tick_period - ticks;
}

void SamplePeriod::OnSample(const Config& config, std::uint64_t retired, std::uint64_t ticks) {
  last_ = config.tick_period == 0
              ? retired
              : std::max(ticks & ~(config.tick_period - 1), last_ + config.tick_period);
}

void CycleCounter::OnCyc(std::uint64_t cycles, bool tracing) {
  has_cyc_ = fresh_ = true;
  if (tracing) total_ += cycles;
}

void CycleCounter::OnCrystal(const Config& config, const Clock& clock, bool tracing) {
  if (has_cyc_) return;
  fresh_ = true;
  if (!tracing || clock.now() <= base_time_ || config.max_non_turbo_ratio == 0) return;
  const double per_tick = clock.ratio() / static_cast<double>(config.max_non_turbo_ratio);
  const double cycles = static_cast<double>(clock.now().ticks - base_time_.ticks) * per_tick +
                        static_cast<double>(base_cycles_);
  if (cycles < 0x1p64) total_ = std::max(total_, static_cast<std::uint64_t>(cycles));
}

void CycleCounter::Rebase(const Clock& clock) {
  base_time_ = clock.now();
  base_cycles_ = total_;
}

bool CycleCounter::Settle() {
  if (fresh_) settled_ = total_;
  return std::exchange(fresh_, false);
}

}  // namespace auxreel::pt
