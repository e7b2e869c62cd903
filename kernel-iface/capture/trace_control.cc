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

// The kernel calls another CPU for each child event of one that is disabled.
constexpr int kFewChildEvents = 16;

// Threads that sleep for longer than this after a loss are re-enabled at the pace of the sweeps.
constexpr std::chrono::seconds kAtRiskFor{10};
constexpr std::chrono::microseconds kAtRiskInterval{500};

}  // namespace

TraceControl::TraceControl(BufferSet& set) : set_(set), scope_(set.context.plan.scope) {
  if (scope_ != Scope::kCpus) visitor_.emplace();
}

TraceControl::BufferState TraceControl::StateLocked(EventBuffer& buffer) {
  BufferDrain& drain = *buffer.trace_drain();
  const auto subject = drain.last_subject();
  const auto& children = set_.context.task_counts.by_subject;
  return {.buffer = &buffer,
          .running = drain.progress().running(),
          .cpu = drain.last_cpu(),
          .writers = scope_ != Scope::kTasks ? buffer.writers().All()
                     : subject               ? Subjects{*subject}
                                             : Subjects(),
          .few_children =
              !subject || !children.contains(*subject) || children.at(*subject) <= kFewChildEvents};
}

void TraceControl::Stop(EventBuffer& buffer, const Subjects& subjects) {
  buffer.writers().Stop(subjects);
  if (scope_ != Scope::kTasks) return;
  // inherit_event() can copy the state of this moment into a child that it lists only after the
  // event has been enabled again.
  const std::lock_guard lock(set_.mutex);
  buffer.trace_drain()->NoteMayBeDisabled();
}

void TraceControl::Restart(bool ending) {
  std::vector<std::pair<EventBuffer*, BufferDrain::RestartRequest>> requests;
  {
    const std::lock_guard lock(set_.mutex);
    for (const auto& buffer : set_.buffers) {
      BufferDrain* drain = buffer->trace_drain();
      if (drain == nullptr || !drain->NeedsRestart()) continue;
      requests.emplace_back(buffer.get(), drain->TakeRestartRequest());
    }
  }
  for (auto& [buffer, request] : requests) {
    if (!ending || !request.full_at) Restart(*buffer, std::move(request));
  }
}

void TraceControl::Restart(EventBuffer& buffer, BufferDrain::RestartRequest request) {
  TraceWriters& writers = buffer.writers();
  const Subjects subjects = request.ran_unknown ? writers.All() : std::move(request.ran);
  PerfTime time = set_.context.Now().time;
  bool untraced = false;
  if (request.full_at) {
    // Enabling alone does nothing for an event that is on, but whose start has failed.
    writers.Stop(subjects);
    time = set_.context.Now().time;
    // A context switch may have restarted the trace already. Then this is a second hole.
    untraced = buffer.trace_drain()->rings().aux_head() != *request.full_at;
    writers.Start(subjects);
    writers.MarkAtRisk(subjects);
    if (scope_ != Scope::kCpus) last_loss_ = Clock::now();
  } else {
    untraced = writers.Reenable(subjects);
  }
  const std::lock_guard lock(set_.mutex);
  if (request.full_at) buffer.trace_drain()->progress().Published(time);
  if (!untraced) return;
  set_.drained.gaps.push_back({.cause = GapCause::kAuxFull,
                               .error = TraceError::kLost,
                               .time = time,
                               .cpu = buffer.label().cpu,
                               .tid = buffer.label().tid});
}

TraceControl::Clock::time_point TraceControl::EnableAtRisk() {
  if (!last_loss_) return Clock::time_point::max();
  const Clock::time_point start = Clock::now();
  if (start > *last_loss_ + kAtRiskFor) {
    last_loss_.reset();
    for (const auto& buffer : set_.buffers) buffer->writers().ClearAtRisk();
    return Clock::time_point::max();
  }
  const std::chrono::nanoseconds cpu_before = ReadClock(CLOCK_THREAD_CPUTIME_ID);
  for (const auto& buffer : set_.buffers) buffer->writers().EnableAtRisk();
  // With thousands of threads, this may take a fifth of a CPU and no more.
  return start + std::max<Clock::duration>(kAtRiskInterval,
                                           5 * (ReadClock(CLOCK_THREAD_CPUTIME_ID) - cpu_before));
}

void TraceControl::Flush(std::chrono::nanoseconds interval) {
  const PerfTime horizon = Watermarks::Horizon(set_.context.Now().time);
  std::vector<std::pair<BufferState, bool>> stale;
  {
    const std::lock_guard lock(set_.mutex);
    for (const auto& buffer : set_.buffers) {
      if (buffer->trace_drain() == nullptr) continue;
      const PerfTime until = buffer->trace_drain()->progress().Until(horizon);
      if (until >= Before(horizon, interval)) continue;
      stale.emplace_back(StateLocked(*buffer), until < Before(horizon, 4 * interval));
    }
  }
  for (const auto& [state, overdue] : stale) {
    EventBuffer& buffer = *state.buffer;
    // A thread may have left the CPU where it was last seen, so only its records can tell that the
    // visit has worked.
    if (scope_ == Scope::kThreads && !overdue && visitor_->Visit(state.cpu)) continue;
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
  std::vector<BufferState> states;
  {
    const std::lock_guard lock(set_.mutex);
    set_.DrainLocked();
    for (const auto& buffer : set_.buffers) {
      BufferDrain* drain = buffer->trace_drain();
      if (drain != nullptr && drain->progress().HasRunSince(since)) {
        states.push_back(StateLocked(*buffer));
      }
    }
  }

  const bool stops_first =
      scope_ != Scope::kTasks ||
      std::ranges::count(states, true, &BufferState::running) > kMaxRingsCopiedRunning;
  const auto is_stopped_first = [&](const BufferState& state) {
    return !stopped && stops_first && state.running && state.few_children;
  };
  Batch batch;
  const auto stop = [&](const BufferState& state, const Subjects& subjects) {
    const StreamLabel& label = state.buffer->label();
    const PerfTime time = set_.context.Now().time;
    Stop(*state.buffer, subjects);
    if (!state.running) return;
    batch.gaps.push_back({.cause = GapCause::kOverload,
                          .error = TraceError::kLost,
                          .time = time,
                          .cpu = label.cpu,
                          .tid = label.tid});
  };
  for (const BufferState& state : states) {
    if (is_stopped_first(state)) stop(state, state.writers);
  }
  // First the rings that are losing history, then those whose threads go untraced meanwhile.
  std::ranges::stable_sort(states, {}, [&](const BufferState& state) {
    return std::pair(!state.running, is_stopped_first(state));
  });

  for (const BufferState& state : states) {
    EventBuffer& buffer = *state.buffer;
    Subjects to_start = is_stopped_first(state) ? state.writers : Subjects();
    if (stopped || !CopyWhileRunning(state, batch)) {
      if (!stopped) to_start = buffer.writers().All();
      if (is_stopped_first(state)) {
        Stop(buffer, to_start);
      } else if (!stopped) {
        stop(state, to_start);
      }
      buffer.trace_drain()->rings().SnapshotInto(batch, set_.context.Now().tsc);
    }
    buffer.writers().Start(to_start);
  }
  std::ranges::sort(batch.trace, {}, &AuxChunk::stream);
  return batch;
}

// Any thread can come to a CPU while its ring is copied, so the head is published again afterwards.
bool TraceControl::CopyWhileRunning(const BufferState& state, Batch& batch) {
  const auto visit = [&] { return visitor_->Visit(state.buffer->label().cpu); };
  const Tsc now = set_.context.Now().tsc;
  return scope_ == Scope::kTasks && visit() &&
         state.buffer->trace_drain()->rings().SnapshotInto(batch, now, visit);
}

}  // namespace auxreel
