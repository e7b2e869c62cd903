// Instruction periods and cycle counts, for --itrace=i and y, and --ipc. Parts of the State.
#pragma once

#include <cstdint>

#include "decoder/pt/clock.h"
#include "decoder/pt/config.h"

namespace auxreel::pt {

// Decides which instructions are sampled. Between timing packets, a time period takes each
// instruction for one tick.
class SamplePeriod {
 public:
  static constexpr std::uint64_t kNever = UINT64_MAX;

  // Which instruction from here, counting from 1, is the next to be sampled. `retired` is the
  // stream's count so far, and `ticks` the time with the instructions since it was told.
  std::uint64_t Countdown(const Config& config, std::uint64_t retired, std::uint64_t ticks);

  // How many instructions can run without a sample and without a call to Countdown().
  [[nodiscard]] std::uint64_t Quiet(const Config& config, std::uint64_t retired,
                                    std::uint64_t ticks) const {
    if (config.instruction_period != 0) return config.instruction_period - (retired - last_) - 1;
    if (config.tick_period == 0) return kNever / 2;
    const std::uint64_t end = last_ + config.tick_period;
    return ticks + 2 >= end ? 0 : std::min(end - ticks, config.tick_period) - 2;
  }

  void OnSample(const Config& config, std::uint64_t retired, std::uint64_t ticks);

  // Time that passes while tracing is off earns no sample.
  void OnTracingOff() { continuous_ = false; }

 private:
  std::uint64_t last_ = 0;  // The count at the last sample, or the start of its time period.
  bool continuous_ = false;
};

// Counts the core's cycles while tracing is on: from CYC packets, or else from time and frequency.
class CycleCounter {
 public:
  void OnCyc(std::uint64_t cycles, bool tracing);
  void OnCrystal(const Config& config, const Clock& clock, bool tracing);

  // Time counts from here: tracing has begun, or the frequency has changed.
  void Rebase(const Clock& clock);

  // An instruction has gone by unreported, so the count no longer belongs to the next event.
  void MarkStale() { fresh_ = false; }

  // At an event whose time is known. Returns whether the event is a sound place to take IPC at.
  bool Settle();

  [[nodiscard]] std::uint64_t total() const { return total_; }
  [[nodiscard]] std::uint64_t settled() const { return settled_; }
  [[nodiscard]] bool has_cyc() const { return has_cyc_; }

 private:
  std::uint64_t total_ = 0;
  std::uint64_t settled_ = 0;
  std::uint64_t base_cycles_ = 0;
  Tsc base_time_;
  bool has_cyc_ = false;
  bool fresh_ = false;
};

}  // namespace auxreel::pt
