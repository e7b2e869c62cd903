#include "kernel-iface/capture/owner_guard.h"

#include <algorithm>
#include <utility>

namespace auxreel {
namespace {

// In a setuid exec, a process is closed a moment before its events end with an EXIT record.
constexpr std::chrono::milliseconds kTimeToLeave{20};

const Attr* AttrOf(Record record, const EventTable& events) {
  const auto event = events.FindOwner(record);
  return event ? &events[*event].attr : nullptr;
}

void WithholdMemory(Bytes& records, const EventTable& events, const std::set<std::int32_t>& pids) {
  Bytes kept;
  kept.reserve(records.size());
  for (const Record record : Records(records)) {
    const Attr* attr = record.type() == PERF_RECORD_SAMPLE ? AttrOf(record, events) : nullptr;
    Sample sample = attr != nullptr ? ParseSample(*attr, record).value_or(Sample()) : Sample();
    if (!pids.contains(sample.pid)) {
      Append(kept, record.bytes());
      continue;
    }
    sample.callchain = {};
    sample.user_regs = {};
    sample.user_stack = sample.aux = {};
    sample.user_stack_valid = sample.addr = 0;
    AppendSample(*attr, sample, kept);
  }
  records = std::move(kept);
}

}  // namespace

Result<OwnerGuard::Verdict> OwnerGuard::Check(Batch& batch, const EventTable& events,
                                              Clock::time_point now) {
  // The records of one ring are in order, but those of a batch are not.
  std::map<std::int32_t, std::pair<PerfTime, bool>> last_is_exit;
  for (const Record record : Records(batch.records)) {
    const Attr* attr = AttrOf(record, events);
    const auto id = attr != nullptr ? ReadSampleId(*attr, record) : std::nullopt;
    if (!id || id->pid <= 0 || record.type() == PERF_RECORD_AUX) continue;
    const bool exit = record.type() == PERF_RECORD_EXIT && id->tid == id->pid;
    auto& last = last_is_exit[id->pid];
    last = std::max(last, std::pair(id->time, exit));
    pids_.insert(id->pid);
  }

  std::set<std::int32_t> gone;
  std::map<std::int32_t, Clock::time_point> closed;
  for (const std::int32_t pid : pids_) {
    const Access access = AccessTo(pid);
    const bool was_closed = closed_since_.contains(pid);
    if (access == Access::kOwned && !was_closed) continue;
    if (access == Access::kClosed ? last_is_exit[pid].second : !was_closed) {
      gone.insert(pid);
      continue;
    }
    // Only the end of its events excuses it: not opening up again, nor exiting.
    closed[pid] = closed_since_.try_emplace(pid, now).first->second;
    if (access == Access::kClosed && now - closed[pid] < kTimeToLeave) continue;
    return Failure(Error{
        .message = fmt::format("process {} has stopped being dumpable, or yours, so the recording "
                               "ends here.\nOnly root and the daemon's admins can record it.",
                               pid),
        .errnum = EACCES});
  }
  closed_since_ = std::move(closed);
  if (!closed_since_.empty()) return Verdict::kHold;
  if (!gone.empty()) WithholdMemory(batch.records, events, gone);
  for (const std::int32_t pid : gone) pids_.erase(pid);
  return Verdict::kDeliver;
}

OwnerGuard::Access OwnerGuard::AccessTo(std::int32_t pid) const {
  if (procfs_.OwnerOf(pid) == owner_) return Access::kOwned;
  // The files of a thread that has let go of its memory are root's too, and others may live on.
  for (const std::int32_t tid : procfs_.ThreadsOf(pid)) {
    if (procfs_.OwnerOf(tid) == owner_) return Access::kOwned;
    if (const auto task = procfs_.Find(tid); task && task->has_memory) return Access::kClosed;
  }
  return Access::kGone;
}

}  // namespace auxreel
