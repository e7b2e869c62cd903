#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "proto/event/source.h"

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

}  // namespace auxreel
