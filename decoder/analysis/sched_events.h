// Reads the scheduler's tracepoints, for the thread states and for every view. Owned by an
// Analysis, on its thread.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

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

}  // namespace auxreel
