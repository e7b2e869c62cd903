// The drain's part of one buffer, and what it reports to the rest of the recording.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "kernel-iface/capture/plan.h"
#include "kernel-iface/capture/trace_writers.h"
#include "kernel-iface/capture/watermarks.h"
#include "kernel-iface/ring/ring_pair.h"

namespace auxreel {

// A moment, by the two clocks of a recording.
struct Instant {
  PerfTime time;
  Tsc tsc;
};

// What the drains of all buffers have seen that the recording must act on.
struct DrainReport {
  std::optional<PerfTime> records_resumed;  // Records were lost, until this time.
  bool forked = false;
  bool needs_restart = false;  // Some buffer has work for TraceControl::Restart().
  std::uint64_t aux_flags = 0;
};

// The threads that have started during a recording, less those that have exited. The two may be
// told in either order, by different rings.
struct TaskCounts {
  std::map<std::int32_t, int> by_subject;
  std::map<std::int32_t, int> by_process;
};

// Empties the rings of one buffer, and follows in their records who writes its trace. It makes no
// system call. Used under BufferSet's drain lock.
class BufferDrain {
 public:
  // The work for TraceControl::Restart() that has come up since it was last taken.
  struct RestartRequest {
    Subjects ran;
    bool ran_unknown = false;              // Records were lost.
    std::optional<std::uint64_t> full_at;  // The AUX area filled, and this was its head.
  };

  // The references must outlive it.
  BufferDrain(RingPair rings, StreamLabel label, const Plan& plan, const EventTable& instances,
              TaskCounts& task_counts, PerfTime now);

  void Drain(Batch& batch, Instant now, DrainReport& report);

  [[nodiscard]] bool NeedsRestart() const {
    return request_.full_at || (may_be_disabled_ && !request_.ran.empty());
  }
  RestartRequest TakeRestartRequest();

  // From here on, every subject that runs is to be re-enabled: see TraceWriters.
  void NoteMayBeDisabled() { may_be_disabled_ = true; }

  // The subject of the thread that last came in, and the CPU that it came to.
  [[nodiscard]] std::optional<std::int32_t> last_subject() const { return last_subject_; }
  [[nodiscard]] std::int32_t last_cpu() const { return last_cpu_; }

  [[nodiscard]] RingPair& rings() { return rings_; }
  [[nodiscard]] TraceProgress& progress() { return progress_; }
  [[nodiscard]] std::uint64_t reported_lost() const { return reported_lost_; }

 private:
  bool DrainOnce(Batch& batch, Instant now, DrainReport& report);
  void Observe(ByteSpan records, Batch& batch, DrainReport& report);
  void ObserveTask(Record record, const SampleId& id, Batch& batch, DrainReport& report);
  [[nodiscard]] std::optional<std::int32_t> SubjectOf(const SampleId& id) const;

  RingPair rings_;
  StreamLabel label_;
  const Plan& plan_;
  const EventTable& instances_;
  TaskCounts& task_counts_;
  TraceProgress progress_;
  RestartRequest request_;
  bool may_be_disabled_ = false;
  std::optional<std::int32_t> last_subject_;
  std::int32_t last_cpu_;
  std::uint64_t reported_lost_ = 0;
};

}  // namespace auxreel
