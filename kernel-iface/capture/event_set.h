#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "kernel-iface/capture/event_buffer.h"

namespace auxreel {

// All the open events of one recording. Not thread-safe.
class EventSet {
 public:
  using Kind = EventBuffer::Kind;

  // Opens them disabled. The references must outlive the set.
  static Result<std::unique_ptr<EventSet>> Open(const CaptureSpec& spec, const Host& host,
                                                const Plan& plan, const Target& target,
                                                Poller& poller);

  [[nodiscard]] Instant Now() const;

  void Start(Kind kind);
  void SetPaused(bool paused);

  // Stops an overwrite trace until the next Drain(), which copies it.
  void Freeze();

  // Publishes the trace of buffers that have held it since before `time`.
  void FlushTraceOlderThan(PerfTime time, PerfTime horizon);

  Findings Drain(Batch& batch);
  [[nodiscard]] bool HasRecords() const;

  // Stops the events, drains them, and closes them.
  void Close(Batch& batch);

  // Opens events anew where a CPU has come online, or the cgroup has been made again. Returns
  // whether it did.
  bool FollowChanges(Batch& batch, std::vector<std::string>& notices);

  // Whether the target is tasks, and all of them have exited.
  bool TasksEnded();

  // No buffer holds unpublished trace that is older.
  [[nodiscard]] PerfTime TraceUntil(PerfTime horizon);

  [[nodiscard]] const EventTable& instances() const { return context_.instances; }

  // Of all AUX records so far.
  [[nodiscard]] std::uint64_t aux_flags() const { return context_.aux_flags; }
  // Whether a thread may have both its own events and inherited ones.
  [[nodiscard]] bool has_late_threads() const { return has_late_threads_; }

 private:
  // A CPU's or a thread's.
  struct Slot {
    std::unique_ptr<EventBuffer> buffer;
    std::int32_t cpu = -1;
    ino_t cpu_life = 0;  // See LifeOfCpu().
  };

  EventSet(BufferContext context, const Target& target);

  Result<> AttachAll();
  Result<> AttachThreads();
  Result<> AttachCpu(Slot& slot);
  Slot& AddSlot(std::int32_t cpu, std::int32_t tid);
  Result<> OpenCgroup();
  Result<> Reopen(Slot& slot, Batch& batch);
  void Retire(EventBuffer& buffer, Batch& batch);
  [[nodiscard]] ino_t LifeOfCpu(std::int32_t cpu) const;

  BufferContext context_;
  const Target& target_;
  std::vector<Slot> slots_;
  UniqueFd cgroup_;
  ino_t cgroup_life_ = 0;
  bool watches_cpus_;
  bool has_late_threads_ = false;
  bool paused_ = false;
  bool frozen_ = false;
};

}  // namespace auxreel
