#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "decoder/analysis/activity.h"
#include "decoder/trace/tracepoints.h"
#include "proto/event/events.h"

namespace auxreel {

struct ThreadInterval {
  std::int32_t tid = -1;
  Activity activity = Activity::kRunning;  // Never kUntraced.
  PerfTime from;
  PerfTime to;
  bool unwoken = false;  // A sleep whose wake-up is not recorded.
};

// When each thread ran, waited for a CPU and was blocked, from switch records, the scheduler's
// tracepoints, or both. Without wake-ups, the wait after one counts as blocked.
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

  explicit ThreadStates(Listener& listener) : listener_(listener) {}

  void OnSession(const Session& session) override;
  void OnSideband(const SidebandEvent& event) override;
  void OnSample(const SampleEvent& event) override;

  // Ends the intervals that are still open.
  void EndAll(PerfTime time);

  // Null unless the event is a tracepoint.
  [[nodiscard]] const Tracepoint* TracepointOf(std::size_t event) const {
    return events_[event].tracepoint;
  }
  [[nodiscard]] bool IsSwitch(std::size_t event) const { return events_[event].next != nullptr; }
  [[nodiscard]] bool IsWakeup(std::size_t event) const { return events_[event].woken != nullptr; }

 private:
  struct EventFields {
    const Tracepoint* tracepoint = nullptr;
    const TracepointField* previous = nullptr;
    const TracepointField* previous_state = nullptr;
    const TracepointField* next = nullptr;
    const TracepointField* woken = nullptr;
  };

  struct State {
    Activity activity = Activity::kRunning;
    PerfTime since;
    bool recorded = false;  // As opposed to one that was only named in another thread's events.
    bool exited = false;    // It has yet to leave its CPU, but not to sleep.
  };

  void Change(std::int64_t tid, Activity activity, PerfTime time);
  void SwitchOut(std::int64_t tid, bool preempted, PerfTime time);
  void Exit(std::int32_t tid, PerfTime time);
  void ForgetIfExited(std::int32_t tid);

  Listener& listener_;
  Tracepoints tracepoints_;
  std::size_t tracing_data_size_ = 0;
  std::vector<EventFields> events_;
  std::map<std::int32_t, State> threads_;
  std::deque<std::int32_t> exited_;  // The latest.
};

}  // namespace auxreel
