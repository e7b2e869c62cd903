#include "kernel-iface/capture/trace_control.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "kernel-iface/capture/watermarks.h"

namespace auxreel {
namespace {

// Copying a ring takes about a millisecond, in which each ring that waits for its turn loses as
// much history. With more of them being written than this, a hole in the trace is the lesser harm.
constexpr std::ptrdiff_t kMaxRingsCopiedRunning = 4;

// The kernel calls another CPU for each heir of an event that is disabled.
constexpr int kFewHeirs = 16;

// Threads that sleep for longer than this after a loss are revived at the pace of the sweeps.
constexpr std::chrono::seconds kSuspectFor{10};
constexpr std::chrono::microseconds kSuspectInterval{500};

std::chrono::nanoseconds ThreadCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

TraceControl::TraceControl(BufferSet& set) : set_(set), scope_(set.context.plan.scope) {
  if (scope_ != Scope::kCpus) visitor_.emplace();
}

TraceControl::Look TraceControl::LookLocked(EventBuffer& buffer) {
  BufferDrain& drain = *buffer.trace_drain();
  const auto subject = drain.last_subject();
  const auto& heirs = set_.context.census.by_subject;
  return {.buffer = &buffer,
          .running = drain.progress().running(),
          .cpu = drain.last_cpu(),
          .writers = scope_ != Scope::kTasks ? buffer.writers().All()
                     : subject               ? Subjects{*subject}
                                             : Subjects(),
          .few_heirs = !subject || !heirs.contains(*subject) || heirs.at(*subject) <= kFewHeirs};
}

void TraceControl::Stop(EventBuffer& buffer, const Subjects& subjects) {
  buffer.writers().Stop(subjects);
  if (scope_ != Scope::kTasks) return;
  // inherit_event() can copy the state of this moment into a child that it lists only after the
  // event has been enabled again.
  const std::lock_guard lock(set_.mutex);
  buffer.trace_drain()->Distrust();
}

void TraceControl::Restart(bool ending) {
  std::vector<std::pair<EventBuffer*, BufferDrain::Needs>> needy;
  {
    const std::lock_guard lock(set_.mutex);
    for (const auto& buffer : set_.buffers) {
      BufferDrain* drain = buffer->trace_drain();
      if (drain == nullptr || !drain->HasNeeds()) continue;
      needy.emplace_back(buffer.get(), drain->TakeNeeds());
    }
  }
  for (auto& [buffer, needs] : needy) {
    if (!ending || !needs.full_at) Restart(*buffer, std::move(needs));
  }
}

void TraceControl::Restart(EventBuffer& buffer, BufferDrain::Needs needs) {
  TraceWriters& writers = buffer.writers();
  const Subjects subjects = needs.ran_unknown ? writers.All() : std::move(needs.ran);
  PerfTime time = set_.context.Now().time;
  bool untraced = false;
  if (needs.full_at) {
    // Enabling alone does nothing for an event that is on, but whose start has failed.
    writers.Stop(subjects);
    time = set_.context.Now().time;
    // A context switch may have restarted the trace already. Then this is a second hole.
    untraced = buffer.trace_drain()->rings().aux_head() != *needs.full_at;
    writers.Start(subjects);
    writers.Suspect(subjects);
    if (scope_ != Scope::kCpus) last_loss_ = Clock::now();
  } else {
    untraced = writers.Revive(subjects);
  }
  const std::lock_guard lock(set_.mutex);
  if (needs.full_at) buffer.trace_drain()->progress().Published(time);
  if (!untraced) return;
  set_.drained.gaps.push_back({.cause = GapCause::kAuxFull,
                               .error = TraceError::kLost,
                               .time = time,
                               .cpu = buffer.label().cpu,
                               .tid = buffer.label().tid});
}

TraceControl::Clock::time_point TraceControl::EnableSuspects() {
  if (!last_loss_) return Clock::time_point::max();
  const Clock::time_point start = Clock::now();
  if (start > *last_loss_ + kSuspectFor) {
    last_loss_.reset();
    for (const auto& buffer : set_.buffers) buffer->writers().ClearSuspects();
    return Clock::time_point::max();
  }
  const std::chrono::nanoseconds cpu_before = ThreadCpuTime();
  for (const auto& buffer : set_.buffers) buffer->writers().EnableSuspects();
  // With thousands of threads, this may take a fifth of a CPU and no more.
  return start + std::max<Clock::duration>(kSuspectInterval, 5 * (ThreadCpuTime() - cpu_before));
}

void TraceControl::Flush(std::chrono::nanoseconds interval) {
  const PerfTime horizon = Watermarks::Horizon(set_.context.Now().time);
  std::vector<std::pair<Look, bool>> stale;
  {
    const std::lock_guard lock(set_.mutex);
    for (const auto& buffer : set_.buffers) {
      if (buffer->trace_drain() == nullptr) continue;
      const PerfTime until = buffer->trace_drain()->progress().Until(horizon);
      if (until >= Before(horizon, interval)) continue;
      stale.emplace_back(LookLocked(*buffer), until < Before(horizon, 4 * interval));
    }
  }
  for (const auto& [look, overdue] : stale) {
    EventBuffer& buffer = *look.buffer;
    // A thread may have left the CPU where it was last seen, so only its records can tell that the
    // visit has worked.
    if (scope_ == Scope::kThreads && !overdue && visitor_->Visit(look.cpu)) continue;
    if (scope_ != Scope::kTasks || !visitor_->Visit(buffer.label().cpu)) {
      // One at a time, so that the thread that is running goes untraced for just two calls.
      for (const std::int32_t subject : buffer.writers().All()) {
        Stop(buffer, {subject});
        buffer.writers().Start({subject});
      }
    }
    const std::lock_guard lock(set_.mutex);
    buffer.trace_drain()->progress().Published(horizon);
  }
}

Batch TraceControl::Snapshot(PerfTime since, bool stopped) {
  std::vector<Look> looks;
  {
    const std::lock_guard lock(set_.mutex);
    set_.DrainLocked();
    for (const auto& buffer : set_.buffers) {
      BufferDrain* drain = buffer->trace_drain();
      if (drain != nullptr && drain->progress().HasRunSince(since)) {
        looks.push_back(LookLocked(*buffer));
      }
    }
  }

  const bool stops_first = scope_ != Scope::kTasks ||
                           std::ranges::count(looks, true, &Look::running) > kMaxRingsCopiedRunning;
  const auto is_stopped_first = [&](const Look& look) {
    return !stopped && stops_first && look.running && look.few_heirs;
  };
  Batch batch;
  const auto stop = [&](const Look& look, const Subjects& subjects) {
    const StreamLabel& label = look.buffer->label();
    const PerfTime time = set_.context.Now().time;
    Stop(*look.buffer, subjects);
    if (!look.running) return;
    batch.gaps.push_back({.cause = GapCause::kOverload,
                          .error = TraceError::kLost,
                          .time = time,
                          .cpu = label.cpu,
                          .tid = label.tid});
  };
  for (const Look& look : looks) {
    if (is_stopped_first(look)) stop(look, look.writers);
  }
  // First the rings that are losing history, then those whose threads go untraced meanwhile.
  std::ranges::stable_sort(looks, {}, [&](const Look& look) {
    return std::pair(!look.running, is_stopped_first(look));
  });

  for (const Look& look : looks) {
    EventBuffer& buffer = *look.buffer;
    Subjects to_start = is_stopped_first(look) ? look.writers : Subjects();
    if (stopped || !CopyWhileRunning(look, batch)) {
      if (!stopped) to_start = buffer.writers().All();
      if (is_stopped_first(look)) {
        Stop(buffer, to_start);
      } else if (!stopped) {
        stop(look, to_start);
      }
      buffer.trace_drain()->rings().SnapshotInto(batch, set_.context.Now().tsc);
    }
    buffer.writers().Start(to_start);
  }
  std::ranges::sort(batch.trace, {}, &AuxChunk::stream);
  return batch;
}

// Any thread can come to a CPU while its ring is copied, so the head is published again afterwards.
bool TraceControl::CopyWhileRunning(const Look& look, Batch& batch) {
  const auto visit = [&] { return visitor_->Visit(look.buffer->label().cpu); };
  const Tsc now = set_.context.Now().tsc;
  return scope_ == Scope::kTasks && visit() &&
         look.buffer->trace_drain()->rings().SnapshotInto(batch, now, visit);
}

}  // namespace auxreel
