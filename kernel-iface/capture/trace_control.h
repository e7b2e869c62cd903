#pragma once

#include <chrono>
#include <optional>

#include "kernel-iface/capture/buffer_set.h"
#include "kernel-iface/capture/cpu_visitor.h"

namespace auxreel {

// All that is done to a running trace: restarting it after a loss, flushing it, and copying it for
// a snapshot. Used under EventSet's control lock.
class TraceControl {
 public:
  using Clock = std::chrono::steady_clock;

  // `set` must outlive it.
  explicit TraceControl(BufferSet& set);

  // Gets every thread traced again where an AUX area has been full. What ran untraced is a gap.
  // When the recording is `ending`, a trace that has stopped stays so.
  void Restart(bool ending = false);

  // The kernel wakes nobody when it switches a thread's event off, and by the next sweep the thread
  // may have run untraced many times. So for a while after a loss, this enables the events that are
  // at risk far more often than that. Returns when to call it next.
  Clock::time_point EnableAtRisk();

  // Publishes the trace of buffers that have held it for longer than `interval`.
  void Flush(std::chrono::nanoseconds interval);

  // Copies the overwrite areas that have been written to after `since`. If `stopped`, so are their
  // events, and they stay so. The batch has a gap for each running trace that had to be stopped.
  Batch Snapshot(PerfTime since, bool stopped);

 private:
  // A buffer, as its records showed it at one moment.
  struct BufferState {
    EventBuffer* buffer;
    bool running;
    std::int32_t cpu;
    Subjects writers;   // Those that can be running.
    bool few_children;  // So few threads have inherited those that they stop quickly.
  };

  BufferState StateLocked(EventBuffer& buffer);
  void Restart(EventBuffer& buffer, BufferDrain::RestartRequest request);
  void Stop(EventBuffer& buffer, const Subjects& subjects);
  bool CopyWhileRunning(const BufferState& state, Batch& batch);

  BufferSet& set_;
  const Scope scope_;
  std::optional<Clock::time_point> last_loss_;  // While events are at risk.
  std::optional<CpuVisitor> visitor_;  // A CPU's own event runs on through a context switch.
};

}  // namespace auxreel
