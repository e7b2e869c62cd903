#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/result.h"
#include "kernel-iface/capture/attacher.h"
#include "kernel-iface/capture/buffer_set.h"
#include "kernel-iface/capture/trace_control.h"

namespace auxreel {

// All the open events of one recording.
//
// Threads: a ring fills in milliseconds, so the drain thread only copies. Whatever calls another
// CPU or reads sysfs is done under the control lock: by the control thread, which restarts and
// flushes the trace and follows changes of the target, or by the caller of SetPaused() or
// Snapshot().
class EventSet {
 public:
  using Kind = EventBuffer::Kind;

  // What the rings held.
  struct Sweep {
    Batch batch;  // Without its watermarks.
    DrainReport report;
    std::vector<std::string> notices;
    PerfTime horizon;      // All records that are older are in this batch or an earlier one.
    PerfTime trace_until;  // No buffer holds unpublished trace that is older.
  };

  // Opens them disabled. The references must outlive the set.
  static Result<std::unique_ptr<EventSet>> Open(const CaptureSpec& spec,
                                                const KernelSourceOptions& options,
                                                const Host& host, const Plan& plan, Target& target,
                                                Poller& poller);
  ~EventSet();

  // Before the drain thread runs. The data events come last, and start the control thread.
  void Start(Kind kind);
  std::shared_ptr<const Session> TakeFirstSession();

  // For any thread.
  [[nodiscard]] Instant Now() const { return set_.context.Now(); }
  void SetPaused(bool paused);
  void Snapshot();

  // For the drain thread. A sweep takes one snapshot at most.
  Sweep Drain();
  bool HasSnapshots();
  bool HasRecords();
  bool TasksEnded();  // Whether the target is tasks, and all of them have exited.

  // Stops the events for good, and takes the last snapshot. Sweeps then give the rest.
  void Finish();

  // The processes that started during the recording and have not exited.
  std::vector<std::int32_t> NewProcesses();

  [[nodiscard]] bool has_late_threads() const { return attacher_.has_late_threads(); }

 private:
  struct TakenSnapshot {
    PerfTime time;
    Batch batch;
  };

  EventSet(BufferContext context, const KernelSourceOptions& options, Target& target);

  [[nodiscard]] bool flushes() const;
  void RunControl();
  void EndControl();
  void TakeSnapshot();

  const KernelSourceOptions& options_;
  const Plan& plan_;
  BufferSet set_;

  std::mutex control_mutex_;
  Attacher attacher_;
  std::optional<TraceControl> trace_;
  bool finished_ = false;

  bool paused_ = false;  // Changes under both locks.

  // These are under the drain lock.
  std::deque<TakenSnapshot> snapshots_;
  std::condition_variable control_wanted_;
  bool has_work_ = false;
  bool control_ending_ = false;

  std::thread control_;
};

}  // namespace auxreel
