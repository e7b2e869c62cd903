#include "kernel-iface/capture/newcomers.h"

#include "proto/record/sample.h"
#include "proto/record/sideband.h"

namespace auxreel {

bool Newcomers::AnyIn(ByteSpan records, const EventTable& events) {
  // Those that have exited are forgotten with all others, at the price of one false alarm.
  constexpr std::size_t kMaxKnown = 16384;
  if (known_.size() > kMaxKnown) known_.clear();

  std::unordered_set<std::int32_t> strangers;
  for (const Record record : Records(records)) {
    const auto owner = events.FindOwner(record);
    if (!owner) continue;
    const Attr& attr = events[*owner].attr;
    if (const auto id = ReadSampleId(attr, record);
        id && id->pid > 0 && !known_.contains(id->pid)) {
      strangers.insert(id->pid);
    }
    if (record.type() != PERF_RECORD_FORK) continue;
    if (const auto fork = ParseSideband(attr, record))
      known_.insert(std::get<ForkRecord>(fork->body).pid);
  }
  // A child's records may come before its FORK, which is in another CPU's ring.
  const std::size_t before = known_.size();
  known_.merge(strangers);
  return known_.size() != before;
}

}  // namespace auxreel
