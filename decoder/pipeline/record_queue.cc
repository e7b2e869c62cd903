#include "decoder/pipeline/record_queue.h"

#include <algorithm>

#include "proto/record/sample.h"

namespace auxreel {

std::size_t RecordQueue::Add(const EventTable& events, Bytes records, std::vector<Gap> gaps) {
  const auto batch = static_cast<std::uint32_t>(first_batch_ + batches_.size());
  std::vector<Item> items;
  std::size_t strays = 0;
  for (const Record record : Records(records)) {
    const auto event = events.FindOwner(record);
    const auto id = event ? ReadSampleId(events[*event].attr, record) : std::nullopt;
    if (!id) {
      ++strays;
      continue;
    }
    // Samples cannot be sorted among side-band records that have no time.
    const bool sortable = events[*event].attr.sample_id_all && id->time != kEndOfTime;
    items.push_back({sortable ? id->time : PerfTime{}, record.bytes().data(),
                     static_cast<std::uint32_t>(*event), batch});
  }
  for (const Gap& gap : gaps) items.push_back({gap.time, &gap, Item::kGap, batch});
  if (items.empty()) return strays;

  bytes_ += records.size();
  batches_.push_back({std::move(records), std::move(gaps), items.size()});
  if (!std::ranges::is_sorted(items, {}, &Item::time)) {
    std::ranges::stable_sort(items, {}, &Item::time);
  }
  const auto first_timed = std::ranges::upper_bound(items, PerfTime{}, {}, &Item::time);
  const auto first_queued = std::ranges::upper_bound(unreleased_, PerfTime{}, {}, &Item::time);
  unreleased_.insert(first_queued, items.begin(), first_timed);
  if (first_timed == items.end()) return strays;

  // Batches overlap only at their edges, so little has to move.
  const auto overlap =
      unreleased_.end() - std::ranges::upper_bound(unreleased_, first_timed->time, {}, &Item::time);
  const auto added = unreleased_.insert(unreleased_.end(), first_timed, items.end());
  std::ranges::inplace_merge(added - overlap, added, unreleased_.end(), {}, &Item::time);
  return strays;
}

std::size_t RecordQueue::Release(PerfTime time) {
  const auto end =
      time == kEndOfTime
          ? unreleased_.end()
          : std::ranges::lower_bound(unreleased_, std::max(time, PerfTime{1}), {}, &Item::time);
  const auto count = static_cast<std::size_t>(end - unreleased_.begin());
  ready_.insert(ready_.end(), unreleased_.begin(), end);
  unreleased_.erase(unreleased_.begin(), end);
  return count;
}

void RecordQueue::PopReady() {
  Held& held = batches_[ready_.front().batch - first_batch_];
  ready_.pop_front();
  if (--held.items != 0) return;
  bytes_ -= held.records.size();
  held = {};
  for (; !batches_.empty() && batches_.front().items == 0; ++first_batch_) batches_.pop_front();
}

}  // namespace auxreel
