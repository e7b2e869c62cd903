#include "daemon/recording/catch_up.h"

#include <algorithm>
#include <utility>

namespace auxreel {

void CatchUp::Note(const Batch& batch) {
  if (batch.session) session_ = batch.session;
  const PerfTime applied = std::min(batch.records_until, batch.trace_until);
  std::erase_if(recent_, [&](const Kept& kept) { return kept.time < applied; });
  if (!session_->pt || session_->pt->snapshot) return;  // No other source is shared.

  for (const Record record : Records(batch.records)) {
    const std::uint32_t type = record.type();
    const bool names_thread = IsSwitch(record);
    const bool changes_task = type == PERF_RECORD_MMAP || type == PERF_RECORD_MMAP2 ||
                              type == PERF_RECORD_COMM || type == PERF_RECORD_FORK ||
                              type == PERF_RECORD_EXIT || type == PERF_RECORD_KSYMBOL;
    if (!names_thread && !changes_task) continue;
    const auto id = session_->events.SampleIdOf(record);
    if (!id || (changes_task && id->time < applied)) continue;
    Kept& kept = names_thread ? running_[id->cpu] : recent_.emplace_back();
    kept.time = id->time;
    kept.record.assign(record.bytes().begin(), record.bytes().end());
  }
}

Batch CatchUp::Summarize(Bytes tasks) const {
  Batch batch{.session = session_, .records = std::move(tasks)};
  for (const auto& [cpu, kept] : running_) Append(batch.records, kept.record);
  for (const Kept& kept : recent_) Append(batch.records, kept.record);
  return batch;
}

}  // namespace auxreel
