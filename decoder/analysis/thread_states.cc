#include "decoder/analysis/thread_states.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "decoder/pipeline/sample_kind.h"

namespace auxreel {

void ThreadStates::OnSession(const Session& session) {
  if (tracing_data_size_ != session.tracing_data.size()) {
    tracing_data_size_ = session.tracing_data.size();
    tracepoints_ = Tracepoints(session.tracing_data);
  }
  events_.clear();
  for (const EventInfo& event : session.events) {
    const Tracepoint* tracepoint = tracepoints_.Find(event.attr);
    EventFields& fields = events_.emplace_back(tracepoint);
    if (tracepoint == nullptr) continue;
    if (tracepoint->name().starts_with("sched:sched_wak")) fields.woken = tracepoint->Field("pid");
    if (tracepoint->name() != "sched:sched_switch") continue;
    fields.previous = tracepoint->Field("prev_pid");
    fields.previous_state = tracepoint->Field("prev_state");
    if (fields.previous != nullptr && fields.previous_state != nullptr) {
      fields.next = tracepoint->Field("next_pid");
    }
  }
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
  const EventFields& fields = events_[event.event];
  if (IsGuestMode(sample.misc)) return;
  if (fields.next != nullptr) {
    // The bits above these say that it was preempted.
    constexpr std::int64_t kSleepingStates = 0xff;
    const bool runnable =
        (fields.previous_state->Number(sample.raw).value_or(0) & kSleepingStates) == 0;
    SwitchOut(fields.previous->Number(sample.raw).value_or(0), runnable, sample.time);
    Change(fields.next->Number(sample.raw).value_or(0), Activity::kRunning, sample.time);
  } else if (fields.woken != nullptr) {
    const auto tid = static_cast<std::int32_t>(fields.woken->Number(sample.raw).value_or(0));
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

void ThreadStates::SwitchOut(std::int64_t tid, bool preempted, PerfTime time) {
  // A switch may come twice, as a tracepoint and as a record.
  const auto known = threads_.find(static_cast<std::int32_t>(tid));
  if (known != threads_.end() && known->second.activity != Activity::kRunning) return;
  Change(tid, preempted ? Activity::kWaiting : Activity::kBlocked, time);
  if (tid > 0 && time.ns != 0) threads_[static_cast<std::int32_t>(tid)].recorded = true;
}

void ThreadStates::Change(std::int64_t tid, Activity activity, PerfTime time) {
  if (tid <= 0 || time.ns == 0) return;  // Thread 0 is every CPU's idle task.
  const auto [found, added] = threads_.try_emplace(static_cast<std::int32_t>(tid), activity, time);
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
