#include "decoder/analysis/thread_states.h"

#include <algorithm>
#include <utility>
#include <variant>

namespace auxreel {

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
