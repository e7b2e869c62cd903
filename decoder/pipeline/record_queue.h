#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "base/bytes.h"
#include "proto/event/gap.h"
#include "proto/event/session.h"
#include "proto/record/record.h"

namespace auxreel {

// Puts the records and gaps of successive batches into time order, without copying them. Equal
// times keep the order of arrival, and what has no time goes ahead of all that still waits. Owned
// by the pipeline's thread.
class RecordQueue {
 public:
  struct Item {
    PerfTime time;
    const void* data = nullptr;
    std::uint32_t event = 0;  // Whose attr lays the record out; kGap for a gap.
    std::uint32_t batch = 0;

    static constexpr std::uint32_t kGap = UINT32_MAX;
    [[nodiscard]] Record record() const { return Record(static_cast<const std::byte*>(data)); }
    [[nodiscard]] const Gap* gap() const {
      return event == kGap ? static_cast<const Gap*>(data) : nullptr;
    }
  };

  // Returns how many records belong to none of `events`.
  std::size_t Add(const EventTable& events, Bytes records, std::vector<Gap> gaps);

  // Fixes the order of all items before `time`, and returns how many it adds to ready().
  std::size_t Release(PerfTime time);

  [[nodiscard]] const std::deque<Item>& ready() const { return ready_; }
  void PopReady();

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  struct Held {
    Bytes records;
    std::vector<Gap> gaps;
    std::size_t items = 0;
  };

  std::deque<Held> batches_;
  std::uint32_t first_batch_ = 0;
  std::size_t bytes_ = 0;
  std::deque<Item> unreleased_;
  std::deque<Item> ready_;
};

}  // namespace auxreel
