#pragma once

#include <cstdint>
#include <map>

#include "base/bytes.h"
#include "base/result.h"
#include "proto/event/source.h"
#include "proto/perfdata/input.h"
#include "proto/record/record.h"
#include "proto/record/time.h"

namespace auxreel {

// Records that cannot be delivered for a long while, because a round is huge or there are no
// rounds. It keeps only an index of blocks, and gives them back by their oldest record: so whoever
// sorts them holds just the blocks that overlap in time, about one for each ring that was recorded.
// Owned by the reading thread.
class Backlog {
 public:
  // A record that lies in `file` just as it is.
  Result<> AddInPlace(Record record, PerfTime time, const SharedFd& file, std::uint64_t offset);

  // Any other is copied to a temporary file.
  Result<> Add(Record record, PerfTime time);

  // The time of the oldest record, or kEndOfTime.
  [[nodiscard]] PerfTime oldest() const;

  // Appends the block that has the oldest record.
  Result<> TakeOldest(Bytes& out, const EventTable& events);

 private:
  struct Block {
    SharedFd file;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    PerfTime oldest = kEndOfTime;
    PerfTime newest;
    bool sorted = false;  // It came out of Sort().
  };

  void Extend(std::size_t size, PerfTime time);
  Result<> CloseBlock();
  Result<> Read(const Block& block, Bytes& out);
  Result<> Sort(const EventTable& events);
  Result<> AddSorted(ByteSpan records, const EventTable& events);

  std::multimap<PerfTime, Block> blocks_;  // By `oldest`.
  Block open_;
  Bytes open_bytes_;  // Not yet in the temporary file.
  SharedFd spill_;
  std::uint64_t spill_size_ = 0;

  // The blocks that were taken and that reach past the oldest one here: sizes, by `newest`.
  std::multimap<PerfTime, std::uint64_t> overlapping_;
  std::uint64_t overlapping_bytes_ = 0;
};

}  // namespace auxreel
