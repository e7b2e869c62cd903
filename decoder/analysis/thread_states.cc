#include "decoder/analysis/thread_states.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "decoder/pipeline/sample_kind.h"

namespace auxreel {
namespace {

// From prev_state, as the kernel's __trace_sched_switch_state() gives it.
SchedSwitch::Reason ReasonOf(std::int64_t state) {
  using enum SchedSwitch::Reason;
  constexpr std::int64_t kNotRunnable = 0xff;  // The bits above say that it was preempted.
  constexpr std::int64_t kDiskSleep = 0x02;
  constexpr std::int64_t kDeadOrZombie = 0x30;
  constexpr std::int64_t kNoLoad = 0x400;  // With kDiskSleep: an idle kernel thread.
  if ((state & kNotRunnable) == 0) return kPreempted;
  if ((state & kDeadOrZombie) != 0) return kDead;
  return (state & (kDiskSleep | kNoLoad)) == kDiskSleep ? kUninterruptible : kSleeping;
}

}  // namespace

void SchedEvents::OnSession(const Session& session) {
  if (tracing_data_size_ != session.tracing_data.size()) {
    tracing_data_size_ = session.tracing_data.size();
    tracepoints_ = Tracepoints(session.tracing_data);
  }
  events_.clear();
  for (const EventInfo& event : session.events) {
    const Tracepoint* tracepoint = tracepoints_.Find(event.attr);
    EventFields& fields = events_.emplace_back(tracepoint);
    if (tracepoint == nullptr) continue;
    if (tracepoint->name().starts_with("sched:sched_wak")) {
      fields.woken = {tracepoint->Field("pid"), tracepoint->Field("comm")};
      fields.flags = tracepoint->Field("common_flags");
      has_sched_wakeup_ |= tracepoint->name() == "sched:sched_wakeup";
    } else if (tracepoint->name() == "sched:sched_switch") {
      fields.previous = {tracepoint->Field("prev_pid"), tracepoint->Field("prev_comm")};
      fields.state = tracepoint->Field("prev_state");
      if (fields.previous.pid == nullptr || fields.state == nullptr) continue;
      fields.next = {tracepoint->Field("next_pid"), tracepoint->Field("next_comm")};
    }
  }
}

SchedTask SchedEvents::TaskFields::Read(ByteSpan raw) const {
  return {static_cast<std::int32_t>(pid->Number(raw).value_or(-1)),
          comm != nullptr ? comm->Text(raw) : std::nullopt};
}

std::optional<SchedSwitch> SchedEvents::SwitchOf(const SampleEvent& event) const {
  if (!IsSwitch(event.event) || IsGuestMode(event.sample.misc)) return std::nullopt;
  const EventFields& fields = events_[event.event];
  const ByteSpan raw = event.sample.raw;
  return SchedSwitch{fields.previous.Read(raw), fields.next.Read(raw),
                     ReasonOf(fields.state->Number(raw).value_or(0))};
}

std::optional<SchedWakeup> SchedEvents::WakeupOf(const SampleEvent& event) const {
  constexpr std::int64_t kInInterrupt = 0x08 | 0x10;  // TRACE_FLAG_HARDIRQ, TRACE_FLAG_SOFTIRQ.
  if (!IsWakeup(event.event) || IsGuestMode(event.sample.misc)) return std::nullopt;
  const EventFields& fields = events_[event.event];
  const ByteSpan raw = event.sample.raw;
  const std::int64_t flags = fields.flags != nullptr ? fields.flags->Number(raw).value_or(0) : 0;
  return SchedWakeup{fields.woken.Read(raw), (flags & kInInterrupt) != 0,
                     has_sched_wakeup_ && fields.tracepoint->name() == "sched:sched_waking"};
}

void ThreadStates::OnSideband(const SidebandEvent& event) {
  const SampleId& id = event.sideband.id;
  if (const auto* change = std::get_if<SwitchRecord>(&event.sideband.body)) {
    if (change->out) {
      SwitchOut(id.tid, change->preempted, id.time);
    } else {
      Change(id.tid, Activity::kRunning, id.time);
    }
  } else if (const auto* exit = std::get_if<ExitRecord>(&event.sideband.body)) {
    Exit(exit->tid, exit->time);
  } else if (const auto* fork = std::get_if<ForkRecord>(&event.sideband.body)) {
    ForgetIfExited(fork->tid);
  } else if (const auto* comm = std::get_if<CommRecord>(&event.sideband.body)) {
    if (comm->exec) ForgetIfExited(comm->tid);  // de_thread() gives it its dead leader's id.
  }
}

void ThreadStates::Exit(std::int32_t tid, PerfTime time) {
  constexpr std::size_t kMaxExited = 4096;
  if (threads_.contains(tid)) Change(tid, Activity::kBlocked, time);
  threads_[tid] = {.activity = Activity::kBlocked, .exited = true};
  exited_.push_back(tid);
  if (exited_.size() <= kMaxExited) return;
  ForgetIfExited(exited_.front());
  exited_.pop_front();
}

void ThreadStates::ForgetIfExited(std::int32_t tid) {
  const auto known = threads_.find(tid);
  if (known != threads_.end() && known->second.exited) threads_.erase(known);
}

void ThreadStates::OnSample(const SampleEvent& event) {
  const Sample& sample = event.sample;
  if (const auto change = sched_.SwitchOf(event)) {
    SwitchOut(change->previous.tid, change->reason == SchedSwitch::Reason::kPreempted, sample.time);
    Change(change->next.tid, Activity::kRunning, sample.time);
  } else if (const auto wakeup = sched_.WakeupOf(event)) {
    const std::int32_t tid = wakeup->woken.tid;
    const auto known = threads_.find(tid);
    if (tid <= 0 || (known != threads_.end() && known->second.activity != Activity::kBlocked))
      return;
    Change(tid, Activity::kWaiting, sample.time);
    listener_.OnWakeup(sample, tid);
  }
}

void ThreadStates::EndAll(PerfTime time) {
  for (const auto& [tid, state] : std::exchange(threads_, {})) {
    if (state.recorded && state.since < time) {
      listener_.OnInterval({tid, state.activity, state.since, time});
    }
  }
}

void ThreadStates::SwitchOut(std::int32_t tid, bool preempted, PerfTime time) {
  // A switch may come twice, as a tracepoint and as a record.
  const auto known = threads_.find(tid);
  if (known != threads_.end() && known->second.activity != Activity::kRunning) return;
  Change(tid, preempted ? Activity::kWaiting : Activity::kBlocked, time);
  if (tid > 0 && time.ns != 0) threads_[tid].recorded = true;
}

void ThreadStates::Change(std::int32_t tid, Activity activity, PerfTime time) {
  if (tid <= 0 || time.ns == 0) return;  // Thread 0 is every CPU's idle task.
  const auto [found, added] = threads_.try_emplace(tid, activity, time);
  State& state = found->second;
  if (state.exited || (!added && state.activity == activity)) return;
  if (state.since < time) {
    const bool unwoken = state.activity == Activity::kBlocked && activity == Activity::kRunning;
    listener_.OnInterval({found->first, state.activity, state.since, time, unwoken});
  }
  state.activity = activity;
  state.since = std::max(state.since, time);
  listener_.OnChange(found->first, activity, state.since);
}

}  // namespace auxreel
