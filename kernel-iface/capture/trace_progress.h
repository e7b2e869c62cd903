#pragma once

#include <algorithm>

#include "proto/record/time.h"

namespace auxreel {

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
