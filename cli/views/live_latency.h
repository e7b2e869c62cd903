// `latency` for a running program: uprobes time every call, into a histogram in the kernel. Used on
// the main thread.
#pragma once

#include <string>

#include "base/result.h"
#include "decoder/analysis/views/call_times.h"
#include "proto/event/capture_spec.h"

namespace auxreel {

struct LiveLatencies {
  Latencies latencies;
  int exit_status = 0;  // Of the command, if there is one.
};

// Blocks until `target` ends, its duration is over or the user interrupts. `subject` is a function,
// or two static probes.
Result<LiveLatencies> TimeEveryCall(CaptureSpec target, const std::string& subject);

}  // namespace auxreel
