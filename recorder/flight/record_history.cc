#include "recorder/flight/record_history.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "decoder/program/image_store.h"
#include "kernel-iface/capture/watermarks.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxGaps = 1024;

// Who last came onto a CPU, and who last left it.
constexpr std::size_t kLastSwitches = 2;

// A turn on a CPU leaves two records, and at least 32 bytes of trace; PSBs are 16 KiB apart.
constexpr std::size_t kMaxOldSwitches = 1024;

constexpr std::size_t kMaxOldChanges = 4096;
constexpr std::chrono::hours kOldestChange{1};  // They keep deleted files open.

// Of the tasks, or of the code.
bool IsChange(Record record) {
  constexpr std::array kTypes{PERF_RECORD_MMAP,     PERF_RECORD_MMAP2, PERF_RECORD_COMM,
                              PERF_RECORD_FORK,     PERF_RECORD_EXIT,  PERF_RECORD_KSYMBOL,
                              PERF_RECORD_TEXT_POKE};
  return std::ranges::count(kTypes, record.type()) > 0;
}

// The kernel gives each sample the whole room for a stack, of which most threads fill a part. One
// spare word still shows that the stack ended by itself.
void AppendWithoutUnusedStack(Record record, const Sample& sample, Bytes& out) {
  constexpr std::size_t kWord = sizeof(std::uint64_t);
  const ByteSpan stack = sample.user_stack;
  const std::uint64_t kept = AlignUp(sample.user_stack_valid, kWord) + kWord;
  if (kept >= stack.size()) return Append(out, record.bytes());
  const auto offset = static_cast<std::size_t>(stack.data() - record.bytes().data());
  auto header = Load<perf_event_header>(record.bytes().data());
  header.size = static_cast<std::uint16_t>(header.size - (stack.size() - kept));
  AppendValue(out, header);
  Append(out, record.bytes().first(offset - kWord).subspan(sizeof header));
  AppendValue(out, kept);
  Append(out, stack.first(kept));
  Append(out, record.bytes().subspan(offset + stack.size()));
}

}  // namespace

PerfTime SnapshotExtent::Earliest() const {
  PerfTime earliest = start;
  for (const auto& [cpu, time] : trace_starts) earliest = std::min(earliest, time);
  return earliest;
}

RecordHistory::RecordHistory(TaskTable& tasks, std::size_t max_bytes, Observer observer)
    : tasks_(tasks), max_bytes_(max_bytes), observer_(std::move(observer)) {}

void RecordHistory::Add(Batch batch, Bytes& passed_on) {
  if (batch.session) {
    session_ = batch.session;
    tasks_.images().OnSession(*session_);
  }
  for (Gap gap : batch.gaps) {
    if (gap.time == PerfTime()) gap.time = complete_until_;
    gaps_.push_back({gap});
  }
  while (gaps_.size() > kMaxGaps) gaps_.pop_front();

  const auto storage = std::make_shared<const Bytes>(WithoutUnusedStack(batch.records));
  for (const Record record : Records(*storage)) {
    const auto id = session_->events.SampleIdOf(record);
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

Bytes RecordHistory::WithoutUnusedStack(ByteSpan records) const {
  const EventTable& events = session_->events;
  Bytes out;
  out.reserve(records.size());
  for (const Record record : Records(records)) {
    const auto owner =
        record.type() == PERF_RECORD_SAMPLE ? events.FindOwner(record) : std::nullopt;
    if (owner && events[*owner].attr.Has(PERF_SAMPLE_STACK_USER)) {
      if (const auto sample = ParseSample(events[*owner].attr, record)) {
        AppendWithoutUnusedStack(record, *sample, out);
        continue;
      }
    }
    Append(out, record.bytes());
  }
  out.shrink_to_fit();
  return out;
}

void RecordHistory::DropBefore(PerfTime time, Bytes& passed_on) {
  while (!entries_.empty() && (entries_.front().time < time || bytes_ > max_bytes_)) {
    if (entries_.front().time >= time) overflowed_until_ = time = {entries_.front().time.ns + 1};
    DropOldest(passed_on);
  }
  start_ = std::max(start_, std::min(time, complete_until_));

  const bool traced = session_ && session_->pt;
  state_since_ = std::max(state_since_, traced ? Before(start_, kOldestChange) : start_);
  while (!old_changes_.empty() &&
         (old_changes_.front().time < state_since_ || old_changes_.size() > kMaxOldChanges)) {
    state_since_ = std::max(state_since_, {old_changes_.front().time.ns + 1});
    old_changes_.pop_front();
  }
  tasks_.Forget(state_since_);
}

void RecordHistory::DropOldest(Bytes& passed_on) {
  Entry entry = std::move(entries_.front());
  entries_.pop_front();
  const Record record = entry.record;
  bytes_ -= sizeof entry + record.size();
  if (!entry.passed_on && record.type() != PERF_RECORD_SAMPLE) Append(passed_on, record.bytes());
  if (!IsSwitch(record) && !IsChange(record)) return;

  // On its own, so as not to keep the samples that came with it.
  entry.storage = std::make_shared<const Bytes>(record.bytes().begin(), record.bytes().end());
  entry.record = Record(entry.storage->data());
  if (IsChange(entry.record)) return old_changes_.push_back(std::move(entry));
  std::deque<Entry>& switches = old_switches_[entry.cpu];
  switches.push_back(std::move(entry));
  if (switches.size() > (session_->pt ? kMaxOldSwitches : kLastSwitches)) switches.pop_front();
}

// The side-band from before the start: all changes since `from`, and each CPU's switches since its
// trace begins.
std::vector<const RecordHistory::Entry*> RecordHistory::LeadIn(const SnapshotExtent& extent,
                                                               PerfTime from) const {
  std::vector<const Entry*> lead_in;
  std::map<std::int32_t, std::vector<const Entry*>> switches;
  const auto look_through = [&](const std::deque<Entry>& entries) {
    for (const Entry& entry : entries) {
      if (entry.time >= extent.start) break;
      if (IsSwitch(entry.record)) switches[entry.cpu].push_back(&entry);
      if (entry.time >= from && IsChange(entry.record)) lead_in.push_back(&entry);
    }
  };
  look_through(old_changes_);
  for (const auto& [cpu, entries] : old_switches_) look_through(entries);
  look_through(entries_);

  for (const auto& [cpu, all] : switches) {
    const auto trace = extent.trace_starts.find(cpu);
    const PerfTime needed = trace != extent.trace_starts.end() ? trace->second : extent.start;
    const auto first = std::ranges::lower_bound(all, needed, {}, &Entry::time);
    lead_in.insert(lead_in.end(),
                   first - std::min<std::ptrdiff_t>(first - all.begin(), kLastSwitches), all.end());
  }
  std::ranges::stable_sort(lead_in, {}, &Entry::time);
  return lead_in;
}

Bytes RecordHistory::Snapshot(const SnapshotExtent& extent, Bytes& passed_on) {
  Bytes records;
  const PerfTime from = std::max(extent.Earliest(), state_since_);
  for (const Sideband& state : tasks_.Preamble({std::max<std::uint64_t>(from.ns, 2) - 1})) {
    AppendSideband(session_->events[0].attr, state, records);
  }
  for (const Entry* entry : LeadIn(extent, from)) Append(records, entry->record.bytes());
  for (Entry& entry : entries_) {
    if (entry.time >= extent.end) break;
    const bool inside = entry.time >= extent.start;
    if (inside) Append(records, entry.record.bytes());
    if (std::exchange(entry.passed_on, true)) continue;
    if (inside || entry.record.type() != PERF_RECORD_SAMPLE) {
      Append(passed_on, entry.record.bytes());
    } else {
      skipped_until_ = entry.time;
    }
  }
  snapshot_until_ = std::max(snapshot_until_, extent.end);
  return records;
}

std::vector<Gap> RecordHistory::Gaps(PerfTime start, PerfTime end, std::vector<Gap>& passed_on) {
  std::vector<Gap> gaps;
  for (KeptGap& kept : gaps_) {
    if (kept.gap.time < start || kept.gap.time >= end) continue;
    gaps.push_back(kept.gap);
    if (!std::exchange(kept.passed_on, true)) passed_on.push_back(kept.gap);
  }
  return gaps;
}

bool RecordHistory::IsIdleSince(std::int32_t cpu, PerfTime time) const {
  const auto idle = idle_since_.find(cpu);
  return idle != idle_since_.end() && idle->second < time;
}

void RecordHistory::Apply(Record record) {
  if (record.type() == PERF_RECORD_SAMPLE) return;
  const auto sideband = session_->events.SidebandOf(record);
  if (!sideband) return;
  const auto* change = std::get_if<SwitchRecord>(&sideband->body);
  if (change != nullptr && change->out) {
    idle_since_[sideband->id.cpu] = sideband->id.time;
  } else if (IsSwitch(record) || record.type() == PERF_RECORD_LOST) {
    idle_since_.erase(sideband->id.cpu);
  }
  tasks_.Apply(*sideband);
  if (observer_) observer_(*sideband);
}

}  // namespace auxreel
