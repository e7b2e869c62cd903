// Why a call was slow, or what led up to a trigger. Plain data, which points into its Analysis.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "decoder/analysis/coverage.h"
#include "decoder/analysis/views/slow_paths.h"
#include "proto/event/trigger.h"

namespace auxreel {

// One call, or one interval of a thread's time, in full.
struct CallRecord {
  ThreadInfo thread;
  PerfTime start;
  std::uint64_t duration = 0;
  CallTree callees;  // The root has the function's own time.

  // What the tree does not account for is untraced.
  [[nodiscard]] Spent Split() const;
};

struct Explanation {
  struct LastCall {
    const Routine* routine = nullptr;
    PerfTime time;
  };

  std::string function;  // Empty if the trigger watched none.
  std::optional<Trigger> trigger;
  bool sampled = false;     // The callees' times are estimates, and there are no call counts.
  std::uint64_t calls = 0;  // Complete ones, the slowest included.
  CallRecord slowest;
  const CallRecord* typical = nullptr;
  std::vector<SlowPath> slow_paths;
  std::vector<const Routine*> inferred;  // Callers that cut stacks lack, found in the code.

  // Of the thread that fired, as last seen. Both have the latest first.
  std::vector<const Routine*> stack;
  std::vector<LastCall> last_calls;
  PerfTime last_seen;

  Coverage coverage;
};

}  // namespace auxreel
