#include "decoder/pt/counters.h"

#include <algorithm>
#include <utility>

namespace auxreel::pt {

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
