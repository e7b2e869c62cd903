#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "proto/event/source.h"

namespace auxreel {

// Cuts the recorder's own work out of the trace of whole CPUs. Decoding a byte of trace writes
// several more, so a recorder that decodes its own decoding never catches up. Trace can be cut only
// at a PSB, so the edges of each of our time slices remain: a bounded amount, however long it was.
// Owned by the thread that reads the source.
class OwnTraceCutter {
 public:
  // `attr` lays out the trailers of the records.
  OwnTraceCutter(std::int32_t pid, const Attr& attr, TimeConversion time)
      : pid_(pid), attr_(attr), time_(time) {}

  // Takes every batch, in order. The chunk that follows a cut is `after_loss`.
  void Cut(Batch& batch);

 private:
  // A time in which a CPU ran only our threads.
  struct TimeSlice {
    PerfTime from;
    PerfTime until = kEndOfTime;
  };

  void FollowSwitches(ByteSpan records);
  void Cut(const AuxChunk& chunk, std::vector<AuxChunk>& kept);

  std::int32_t pid_;
  Attr attr_;
  TimeConversion time_;
  std::map<std::int32_t, std::deque<TimeSlice>> slices_;  // By CPU.
};

}  // namespace auxreel
