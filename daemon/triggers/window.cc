#include "daemon/triggers/window.h"

#include <algorithm>
#include <utility>

#include "decoder/code/image_store.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxGaps = 1024;

bool IsSwitch(Record record) {
  return record.type() == PERF_RECORD_SWITCH || record.type() == PERF_RECORD_SWITCH_CPU_WIDE ||
         record.type() == PERF_RECORD_ITRACE_START;
}

}  // namespace

Window::Window(TaskTable& tasks, std::size_t max_bytes, Observer observer)
    : tasks_(tasks), max_bytes_(max_bytes), observer_(std::move(observer)) {}

void Window::Add(Batch batch, Bytes& passed_on) {
  if (batch.session) {
    session_ = batch.session;
    tasks_.images().OnSession(*session_);
  }
  gaps_.insert(gaps_.end(), batch.gaps.begin(), batch.gaps.end());
  while (gaps_.size() > kMaxGaps) gaps_.pop_front();

  batch.records.shrink_to_fit();
  const auto storage = std::make_shared<const Bytes>(std::move(batch.records));
  for (const Record record : Records(*storage)) {
    const Attr* attr = AttrOf(record);
    const auto id = attr != nullptr ? ReadSampleId(*attr, record) : std::nullopt;
    if (id && id->time != PerfTime()) {
      unsorted_.push_back({id->time, id->cpu, false, record, storage});
    } else {
      Apply(record);
      Append(passed_on, record.bytes());
    }
  }

  complete_until_ = std::max(complete_until_, batch.records_until);
  if (start_ == PerfTime() && complete_until_ != kEndOfTime) start_ = complete_until_;
  std::ranges::stable_sort(unsorted_, {}, &Entry::time);
  const auto sorted = std::ranges::lower_bound(unsorted_, complete_until_, {}, &Entry::time);
  for (Entry& entry : std::span(unsorted_.begin(), sorted)) {
    Apply(entry.record);
    bytes_ += sizeof entry + entry.record.size();
    if (entry.time < start_ || start_ == PerfTime()) start_ = entry.time;
    entries_.push_back(std::move(entry));
  }
  unsorted_.erase(unsorted_.begin(), sorted);
}

void Window::DropBefore(PerfTime time, Bytes& passed_on) {
  while (!entries_.empty() && (entries_.front().time < time || bytes_ > max_bytes_)) {
    time = std::max(time, PerfTime{entries_.front().time.ns + 1});
    DropOldest(passed_on);
  }
  start_ = std::max(start_, std::min(time, complete_until_));
  while (!gaps_.empty() && gaps_.front().time < start_) gaps_.pop_front();
  tasks_.Forget(start_);
}

void Window::DropOldest(Bytes& passed_on) {
  const Entry& entry = entries_.front();
  const Record record = entry.record;
  if (!entry.passed_on && record.type() != PERF_RECORD_SAMPLE) Append(passed_on, record.bytes());
  if (IsSwitch(record)) {
    const bool out = (record.misc() & PERF_RECORD_MISC_SWITCH_OUT) != 0;
    last_switches_[{entry.cpu, out}].assign(record.bytes().begin(), record.bytes().end());
  }
  bytes_ -= sizeof entry + record.size();
  entries_.pop_front();
}

Bytes Window::Snapshot(PerfTime end, Bytes& passed_on) {
  Bytes records;
  for (const Sideband& state : tasks_.Preamble({std::max<std::uint64_t>(start_.ns, 2) - 1})) {
    AppendSideband(session_->events[0].attr, state, records);
  }
  for (const auto& [key, record] : last_switches_) Append(records, record);
  for (Entry& entry : entries_) {
    if (entry.time >= end) break;
    Append(records, entry.record.bytes());
    if (!std::exchange(entry.passed_on, true)) Append(passed_on, entry.record.bytes());
  }
  snapshot_until_ = std::max(snapshot_until_, end);
  return records;
}

std::vector<Gap> Window::TakeGaps(PerfTime end) {
  std::vector<Gap> taken;
  for (; !gaps_.empty() && gaps_.front().time < end; gaps_.pop_front()) {
    taken.push_back(gaps_.front());
  }
  return taken;
}

const Attr* Window::AttrOf(Record record) const {
  const auto owner = session_->events.FindOwner(record);
  return owner ? &session_->events[*owner].attr : nullptr;
}

void Window::Apply(Record record) {
  const Attr* attr = record.type() == PERF_RECORD_SAMPLE ? nullptr : AttrOf(record);
  if (attr == nullptr) return;
  if (const auto sideband = ParseSideband(*attr, record)) {
    tasks_.Apply(*sideband);
    observer_(*sideband);
  }
}

}  // namespace auxreel
