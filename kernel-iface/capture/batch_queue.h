#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "base/bounded_queue.h"
#include "proto/event/source.h"

namespace auxreel {

// Puts `earlier` in front of `batch`.
void Prepend(Batch earlier, Batch& batch);

// Between a drain that must never wait and a reader that may be slow. Short of room, it drops
// samples and trace, holds side-band records back in a quarter of its capacity, and says what it
// dropped once there is room again. One thread offers, one takes, and any may ask for the counts.
class BatchQueue {
 public:
  explicit BatchQueue(std::size_t capacity) : queue_(capacity), reserve_(capacity / 4) {}

  // The tail of a recording is not `may_drop`: no later batch could say what was dropped.
  void Offer(Batch batch, bool may_drop = true);

  // The last batch, which is never dropped.
  void Close(Batch batch);

  // Waits. Nothing after the last.
  std::optional<Batch> Take();

  // True once, when there is room again after side-band records had to be dropped too.
  bool TakeSidebandLoss();

  [[nodiscard]] StageCounts counts() const;

 private:
  void Shed(Batch batch);
  void Deliver(Batch batch);
  Gap& Owed(std::int64_t stream, GapCause cause);
  void Count(std::uint64_t StageCounts::* counter, std::uint64_t bytes);

  BoundedQueue<Batch> queue_;
  std::size_t reserve_;

  // The offering thread's.
  Batch held_;
  std::map<std::pair<std::int64_t, GapCause>, Gap> owed_;  // By stream; -1 for records.
  std::set<std::uint32_t> broken_streams_;
  PerfTime watermark_;
  bool shedding_ = false;
  bool sideband_lost_ = false;

  mutable std::mutex mutex_;
  StageCounts counts_;
};

}  // namespace auxreel
