// When each thread ran, waited for a CPU and was blocked, from switch records, the scheduler's
// tracepoints, or both. Without wake-ups, the wait after one counts as blocked.
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>

#include "decoder/analysis/activity.h"
#include "decoder/analysis/sched_events.h"
#include "proto/event/events.h"

namespace auxreel {

struct ThreadInterval {
  std::int32_t tid = -1;
  Activity activity = Activity::kRunning;  // Never kUntraced.
  PerfTime from;
  PerfTime to;
  bool unwoken = false;  // A sleep whose wake-up is not recorded.
};

class ThreadStates final : public EventSink {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;

    virtual void OnChange(std::int32_t /*tid*/, Activity /*activity*/, PerfTime /*since*/) {}

    // Comes when the interval ends.
    virtual void OnInterval(const ThreadInterval& /*interval*/) {}
    virtual void OnWakeup(const Sample& /*waker*/, std::int32_t /*woken_tid*/) {}
  };

  ThreadStates(const SchedEvents& sched, Listener& listener) : sched_(sched), listener_(listener) {}

  void OnSideband(const SidebandEvent& event) override;
  void OnSample(const SampleEvent& event) override;

  // Ends the intervals that are still open.
  void EndAll(PerfTime time);

 private:
  struct State {
    Activity activity = Activity::kRunning;
    PerfTime since;
    bool recorded = false;  // As opposed to one that was only named in another thread's events.
    bool exited = false;    // It has yet to leave its CPU, but not to sleep.
  };

  void Change(std::int32_t tid, Activity activity, PerfTime time);
  void SwitchOut(std::int32_t tid, bool preempted, PerfTime time);
  void Exit(std::int32_t tid, PerfTime time);
  void ForgetIfExited(std::int32_t tid);

  const SchedEvents& sched_;
  Listener& listener_;
  std::map<std::int32_t, State> threads_;
  std::deque<std::int32_t> exited_;  // The latest.
};

}  // namespace auxreel
