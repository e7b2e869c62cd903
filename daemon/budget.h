// The memory and the decoding time that all recordings draw on. Thread-safe.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>

#include "base/bytes.h"
#include "daemon/config/config.h"

namespace auxreel {

// Encoded bytes, shared by the queues of all the subscribers who get them.
using SharedBytes = std::shared_ptr<const Bytes>;

class Budget {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Budget(const Limits& limits = {}) : limits_(limits) {}

  void SetLimits(const Limits& limits);
  [[nodiscard]] Limits limits() const;

  // The bytes are counted once, for as long as any queue holds them. They must not outlive this
  // object.
  SharedBytes Share(Bytes bytes);
  [[nodiscard]] std::uint64_t queued_bytes() const { return queued_bytes_; }

  // How much one subscriber may have queued: next to nothing while memory is short.
  [[nodiscard]] std::uint64_t SubscriberRoom() const;

  // What each recording is given, for its source's queue and for each of its caches.
  [[nodiscard]] std::size_t RecordingShare() const;

  // Reads how much memory the process holds, not counting mapped files and the kernel's rings.
  void MeasureMemory();
  [[nodiscard]] std::uint64_t memory() const { return memory_; }

  // Near the cap: time to shed trace and to refuse more work.
  [[nodiscard]] bool MemoryIsShort() const;

  void ChargeCpu(std::chrono::nanoseconds used, Clock::time_point now = Clock::now());

  // How long decoding must rest to stay within its share.
  [[nodiscard]] std::chrono::nanoseconds CpuDebt(Clock::time_point now = Clock::now()) const;
  [[nodiscard]] std::chrono::nanoseconds cpu_used() const;

 private:
  mutable std::mutex mutex_;
  Limits limits_;
  Clock::time_point paid_until_;
  std::chrono::nanoseconds cpu_used_{};
  std::atomic<std::uint64_t> queued_bytes_ = 0;
  std::atomic<std::uint64_t> memory_ = 0;
};

}  // namespace auxreel
