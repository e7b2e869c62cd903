// Turns hits of the probes into triggers, on a thread that does nothing else, since every
// microsecond until the rings are frozen overwrites trace. Thread-safe.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "base/unique_fd.h"
#include "kernel-iface/bpf/trigger_probes.h"
#include "proto/event/source.h"
#include "recorder/flight/condition.h"

namespace auxreel {

// Takes the finished file of a snapshot that was asked for by hand.
using SnapshotTaker = std::function<void(Result<UniqueFd>)>;

class TriggerListener {
 public:
  // Snapshots that may wait to be written. With a trace, each holds a copy of the rings.
  static constexpr std::size_t kMaxWaiting = 16;
  static constexpr std::size_t kMaxWaitingWithoutTrace = 64;

  // Its times are CLOCK_MONOTONIC's.
  struct Fired {
    Trigger trigger;
    SnapshotTaker taker;
    Tsc freeze_began;  // The same for triggers that share a freeze.

    void Abandon() const {
      if (taker) taker(Fail("the recording ended before the snapshot was written"));
    }
  };

  // With `tids`, only these threads fire. `probes` may be null. While `max_waiting` snapshots wait
  // to be written, further triggers are suppressed.
  TriggerListener(const FlightOptions& options, std::vector<std::int32_t> tids,
                  TriggerProbes* probes, std::size_t max_waiting, std::function<void()> freeze);
  TriggerListener(const TriggerListener&) = delete;
  TriggerListener& operator=(const TriggerListener&) = delete;
  ~TriggerListener();

  // Heeds no cooldown.
  void FireByHand(SnapshotTaker taker);

  // Takes the last hits, and fires no more.
  void Stop();

  // Each must be answered by a call of Done().
  std::vector<Fired> TakeFired();
  enum class Outcome { kWhole, kIncomplete, kFailed };
  void Done(Outcome outcome);

  std::vector<TriggerHit> TakeNewCallers();
  [[nodiscard]] TriggerStatus Counts() const;

 private:
  void Listen();
  void OnHits(const std::vector<TriggerHit>& hits);
  void OnHit(const TriggerHit& hit);
  void Admit(Trigger trigger, SnapshotTaker taker);
  void FreezeFor(std::span<Fired> triggers);
  [[nodiscard]] const Condition& ConditionOf(const TriggerHit& hit) const;
  [[nodiscard]] std::uint64_t Suppressed() const;

  const FlightOptions& options_;
  const std::vector<std::int32_t> tids_;
  TriggerProbes* const probes_;
  const std::size_t max_waiting_;
  const std::function<void()> freeze_;
  const UniqueFd stop_;

  mutable std::mutex mutex_;
  std::vector<Fired> fired_;
  std::vector<TriggerHit> new_callers_;
  TriggerStatus counts_;
  std::size_t waiting_ = 0;
  std::uint64_t suppressed_told_ = 0;
  PerfTime quiet_until_;
  bool stopped_ = false;

  std::thread thread_;
};

}  // namespace auxreel
