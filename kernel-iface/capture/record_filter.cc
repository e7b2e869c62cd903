#include "kernel-iface/capture/record_filter.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernel-iface/procfs/helpers.h"
#include "proto/event/events.h"

namespace auxreel {

RecordFilter::RecordFilter(const Plan& plan, const EventTable& instances, Rules rules)
    : plan_(plan), instances_(instances), rules_(rules) {
  if (std::ranges::none_of(plan.events, &EventConfig::others_only)) rules_.recorder = 0;
}

void RecordFilter::Apply(Bytes& records) {
  if (!rules_.duplicates && !rules_.kernel_samples && rules_.recorder == 0) return;
  // Threads are forgotten a sweep after their exit, when their last duplicate has gone by.
  const std::vector<std::int32_t> gone = std::exchange(exited_, {});
  std::size_t kept = 0;
  for (std::size_t at = 0, size = 0; at < records.size(); at += size) {
    const Record record(records.data() + at);
    size = record.size();
    if (!Keeps(record)) continue;
    if (kept != at) std::memmove(records.data() + kept, records.data() + at, size);
    kept += size;
  }
  records.resize(kept);
  for (const std::int32_t tid : gone) reporters_.erase(tid);
}

bool RecordFilter::Keeps(Record record) {
  const auto event = instances_.FindOwner(record);
  if (!event) return true;
  const EventConfig& config = plan_.events[*event];
  const auto id = ReadSampleId(config.attr, record);
  if (!id) return true;
  if (record.type() == PERF_RECORD_SAMPLE) {
    if (config.others_only && rules_.recorder != 0 &&
        (id->pid == rules_.recorder || IsHelper(id->pid))) {
      return false;
    }
    if (rules_.kernel_samples) {
      const auto sample = ParseSample(config.attr, record);
      if (!sample || IsKernelAddress(sample->ip)) return false;
    }
  }
  return !rules_.duplicates || !IsDuplicate(record, *event, *id);
}

bool RecordFilter::IsDuplicate(Record record, std::size_t event, const SampleId& id) {
  const EventConfig& config = plan_.events[event];
  // These reach the events of the task that they are about, under the tid of the one that runs.
  const bool about_another =
      config.name.starts_with("sched:sched_wak") || config.name.starts_with("sched:sched_stat");
  if (about_another || config.writes_aux || config.cpu_wide || record.type() == PERF_RECORD_LOST) {
    return false;
  }
  if (record.type() == PERF_RECORD_EXIT) exited_.push_back(id.tid);
  std::vector<Reporter>& reporters = reporters_[id.tid];
  for (const Reporter& reporter : reporters) {
    if (reporter.event == event && reporter.cpu == id.cpu) return reporter.id != id.id;
  }
  reporters.push_back({event, id.cpu, id.id});
  return false;
}

}  // namespace auxreel
