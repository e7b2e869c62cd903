#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "proto/event/source.h"
#include "proto/record/time.h"

namespace auxreel {

constexpr PerfTime Before(PerfTime time, std::chrono::nanoseconds span) {
  return {time.ns - std::min(time.ns, static_cast<std::uint64_t>(span.count()))};
}

// Batch::records_until and trace_until of a live recording, which never go back. Owned by the drain
// thread.
class Watermarks {
 public:
  // The kernel stamps a record before it publishes it. All that is older than this is in a ring.
  static PerfTime Horizon(PerfTime now) { return Before(now, std::chrono::milliseconds(2)); }

  // After a sweep that began at `horizon`'s now and ended at `end`, and whose records say that the
  // trace is published until `published`. Those records run ahead of the trace itself, so they are
  // believed only once a later horizon has passed them.
  void AfterSweep(PerfTime horizon, PerfTime end, PerfTime published) {
    records_ = std::max(records_, horizon);
    if (horizon < pending_at_) return;
    trace_ = std::max(trace_, pending_);
    pending_ = published;
    pending_at_ = end;
  }

  // The same where no trace is waiting that is older than `trace`.
  void AfterSweep(PerfTime horizon, PerfTime trace) {
    records_ = std::max(records_, horizon);
    trace_ = std::max(trace_, trace);
  }

  void Stamp(Batch& batch) const {
    batch.records_until = records_;
    batch.trace_until = trace_;
  }

  [[nodiscard]] PerfTime records_until() const { return records_; }

 private:
  PerfTime records_;
  PerfTime trace_;
  PerfTime pending_;
  PerfTime pending_at_;
};

// Up to when one buffer's trace is published. PT publishes only when it stops, so that lags for as
// long as a traced task runs. Fed with the buffer's side-band records, in order. Used under the
// drain lock.
class TraceProgress {
 public:
  // A CPU that is traced as a whole never rests.
  TraceProgress(bool whole_cpu, PerfTime start)
      : whole_cpu_(whole_cpu), running_(whole_cpu), published_(start) {}

  void TaskIn() { running_ = true; }
  void TaskOut(PerfTime time) {
    running_ = whole_cpu_;
    last_out_ = time;
  }
  void Published(PerfTime time) { published_ = std::max(published_, time); }

  [[nodiscard]] bool running() const { return running_; }
  [[nodiscard]] bool HasRunSince(PerfTime time) const { return running_ || last_out_ > time; }

  // `horizon` is a time before which all records are in. A task that went out after it may have
  // handed the running event straight to a sibling, whose record is yet to come.
  PerfTime Until(PerfTime horizon) {
    if (!running_ && last_out_ < horizon) Published(horizon);
    return std::min(published_, horizon);
  }

 private:
  bool whole_cpu_;
  bool running_;
  PerfTime published_;
  PerfTime last_out_;
};

}  // namespace auxreel
