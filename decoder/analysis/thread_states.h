// When each thread ran, waited for a CPU and was blocked, from switch records, the scheduler's
// tracepoints, or both. Without wake-ups, the wait after one counts as blocked.
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "decoder/analysis/activity.h"
#include "decoder/trace/tracepoints.h"
#include "proto/event/events.h"

namespace auxreel {

struct SchedTask {
  std::int32_t tid = -1;
  std::optional<std::string_view> comm;  // Untrusted, and valid as long as the sample.
};

struct SchedSwitch {
  enum class Reason { kPreempted, kSleeping, kUninterruptible, kDead };

  SchedTask previous;
  SchedTask next;
  Reason reason = Reason::kPreempted;  // Why `previous` leaves the CPU.
};

struct SchedWakeup {
  SchedTask woken;
  bool in_interrupt = false;  // The thread that ran then is not the waker.
  bool early = false;         // A sched_waking, in a recording that has sched_wakeup too.
};

// Reads the scheduler's tracepoints, for ThreadStates and for every view.
class SchedEvents {
 public:
  void OnSession(const Session& session);

  // Nothing for another event, or for a guest's.
  [[nodiscard]] std::optional<SchedSwitch> SwitchOf(const SampleEvent& event) const;
  [[nodiscard]] std::optional<SchedWakeup> WakeupOf(const SampleEvent& event) const;

  // Null unless the event is a tracepoint.
  [[nodiscard]] const Tracepoint* TracepointOf(std::size_t event) const {
    return events_[event].tracepoint;
  }
  [[nodiscard]] bool IsSwitch(std::size_t event) const {
    return events_[event].next.pid != nullptr;
  }
  [[nodiscard]] bool IsWakeup(std::size_t event) const {
    return events_[event].woken.pid != nullptr;
  }

 private:
  struct TaskFields {
    const TracepointField* pid = nullptr;
    const TracepointField* comm = nullptr;

    [[nodiscard]] SchedTask Read(ByteSpan raw) const;
  };

  struct EventFields {
    const Tracepoint* tracepoint = nullptr;
    TaskFields previous, next, woken;
    const TracepointField* state = nullptr;
    const TracepointField* flags = nullptr;
  };

  Tracepoints tracepoints_;
  std::size_t tracing_data_size_ = 0;
  std::vector<EventFields> events_;
  bool has_sched_wakeup_ = false;
};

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
