#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "decoder/analysis/coverage.h"
#include "decoder/analysis/views/call_times.h"
#include "decoder/analysis/views/slow_paths.h"
#include "proto/event/trigger.h"

namespace auxreel {

// Why a call was slow, or what led up to a trigger. It points into the view that made it.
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
  std::vector<Suspect> suspects;
  std::vector<const Routine*> inferred;  // Callers that cut stacks lack, found in the code.

  // Of the thread that fired, as last seen. Both have the latest first.
  std::vector<const Routine*> stack;
  std::vector<LastCall> last_calls;
  PerfTime last_seen;

  Coverage coverage;

  // `file` is for the command that it suggests.
  [[nodiscard]] std::string Text(const std::string& file) const;
  [[nodiscard]] std::string Json() const;
};

}  // namespace auxreel
