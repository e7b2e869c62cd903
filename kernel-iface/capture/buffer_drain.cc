#include "kernel-iface/capture/buffer_drain.h"

#include <algorithm>
#include <utility>

#include "proto/record/sideband.h"

namespace auxreel {
namespace {

void Count(std::map<std::int32_t, int>& counts, std::int32_t key, int change) {
  counts[key] += change;
  if (counts[key] == 0) counts.erase(key);
}

}  // namespace

BufferDrain::BufferDrain(RingPair rings, StreamLabel label, const Plan& plan,
                         const EventTable& instances, TaskCounts& task_counts, PerfTime now)
    : rings_(std::move(rings)),
      label_(label),
      plan_(plan),
      instances_(instances),
      task_counts_(task_counts),
      progress_(plan.scope == Scope::kCpus, now),
      last_cpu_(label.cpu) {}

void BufferDrain::Drain(Batch& batch, Instant now, DrainReport& report) {
  const std::uint64_t lost_before = reported_lost_;
  const bool full = DrainOnce(batch, now, report);
  // The news of a truncation runs ahead of its trace, and the restart needs that room.
  if (full) DrainOnce(batch, now, report);
  if (!plan_.has_aux()) return;

  // That news may also be among the records that were lost.
  const bool lost = reported_lost_ != lost_before && !plan_.overwrite_aux;
  request_.ran_unknown |= lost;
  if (full || lost) {
    request_.full_at = rings_.aux_head();
    may_be_disabled_ = true;
  }
  if (!may_be_disabled_) request_.ran.clear();
  report.needs_restart |= NeedsRestart();
}

bool BufferDrain::DrainOnce(Batch& batch, Instant now, DrainReport& report) {
  const RingPair::Drained drained = rings_.DrainInto(batch, now.tsc);
  Observe(drained.records, batch, report);
  report.aux_flags |= drained.aux_flags;
  if (drained.aux_full && !drained.truncated) {
    batch.gaps.push_back({.cause = GapCause::kAuxFull,
                          .error = TraceError::kLost,
                          .time = now.time,
                          .cpu = label_.cpu,
                          .tid = label_.tid});
    rings_.MarkLoss();
  }
  return drained.aux_full;
}

BufferDrain::RestartRequest BufferDrain::TakeRestartRequest() {
  RestartRequest request = std::exchange(request_, {});
  if (plan_.scope != Scope::kTasks) request.ran_unknown |= request.full_at.has_value();
  if (last_subject_ && progress_.running()) request.ran.insert(*last_subject_);
  return request;
}

void BufferDrain::Observe(ByteSpan records, Batch& batch, DrainReport& report) {
  // All our events have the same trailer, and their samples begin alike.
  const Attr& attr = plan_.events.front().attr;
  bool after_loss = false;
  for (const Record record : Records(records)) {
    if (record.type() == PERF_RECORD_SAMPLE && !after_loss) continue;
    const SampleId id = ReadSampleId(attr, record).value_or(SampleId());
    if (std::exchange(after_loss, false)) {
      report.records_resumed =
          std::max(report.records_resumed.value_or(PerfTime()), PerfTime{id.time.ns - 1});
    }
    if (record.type() != PERF_RECORD_LOST) {
      ObserveTask(record, id, batch, report);
    } else if (const auto lost = ParseSideband(attr, record)) {
      reported_lost_ += std::get<LostRecord>(lost->body).count;
      after_loss = true;
      progress_.TaskIn();
    }
  }
}

void BufferDrain::ObserveTask(Record record, const SampleId& id, Batch& batch,
                              DrainReport& report) {
  const std::uint32_t type = record.type();
  if (type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT) {
    if (type == PERF_RECORD_EXIT) progress_.TaskOut(id.time);
    const auto subject = SubjectOf(id);
    const auto parsed = ParseSideband(plan_.events.front().attr, record);
    if (plan_.scope == Scope::kCpus || !subject || !parsed) return;
    const auto* fork = std::get_if<ForkRecord>(&parsed->body);
    report.forked |= fork != nullptr;
    if (plan_.scope == Scope::kTasks) {
      const int change = fork != nullptr ? 1 : -1;
      Count(task_counts_.by_subject, *subject, change);
      Count(task_counts_.by_process,
            fork != nullptr ? fork->pid : std::get<ExitRecord>(parsed->body).pid, change);
    } else if (fork != nullptr && plan_.attaches_new_threads) {
      batch.gaps.push_back(
          {.cause = GapCause::kOverload, .time = id.time, .pid = fork->pid, .tid = fork->tid});
    }
    return;
  }

  const bool switches = type == PERF_RECORD_SWITCH || type == PERF_RECORD_SWITCH_CPU_WIDE;
  if (!switches && type != PERF_RECORD_ITRACE_START && type != PERF_RECORD_AUX) return;
  const auto subject = SubjectOf(id);
  if (subject) request_.ran.insert(*subject);
  if (type == PERF_RECORD_AUX) {
    progress_.Published(id.time);
  } else if (switches && (record.misc() & PERF_RECORD_MISC_SWITCH_OUT) != 0) {
    progress_.TaskOut(id.time);
  } else {
    progress_.TaskIn();
    last_subject_ = subject;
    last_cpu_ = id.cpu;
  }
}

// An inherited event reports under the id of the one that we opened.
std::optional<std::int32_t> BufferDrain::SubjectOf(const SampleId& id) const {
  const EventInstance* instance = instances_.FindInstance(id.id);
  return instance != nullptr ? std::optional(instance->tid) : std::nullopt;
}

}  // namespace auxreel
