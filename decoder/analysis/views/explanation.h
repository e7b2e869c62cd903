// Why a call was slow, or what led up to a trigger. Plain data, which points into its Analysis.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "decoder/analysis/call_tree.h"
#include "decoder/analysis/coverage.h"
#include "decoder/analysis/lines/divergence.h"
#include "proto/event/trigger.h"

namespace auxreel {

// One call, or one interval of a thread's time, in full.
struct CallRecord {
  ThreadInfo thread;
  PerfTime start;
  std::uint64_t duration = 0;
  CallTree callees;  // The root has the function's own time.
  CallPath path;
  bool guessed = false;  // A goroutine resumed in it, and which one was a guess.

  // What the tree does not account for is untraced.
  [[nodiscard]] Spent Split() const;
};

// A part of a slow call that took longer than in a typical one.
struct SlowPath {
  std::vector<const Routine*> path;  // From a direct callee on. Empty for the function itself.
  bool own_code = false;             // Without its callees, which are listed apart.
  Spent slow;
  std::uint64_t typical = 0;
  std::uint64_t slow_calls = 0;
  std::uint64_t typical_calls = 0;
  std::vector<const Routine*> mostly_in;  // The chain of callees that has most of the difference.
  std::uint64_t innermost_extra = 0;      // What the last of those has.

  [[nodiscard]] std::uint64_t extra() const { return slow.sum() - typical; }
};

// Splits the difference among the outermost callees that tell the two calls apart, largest first.
// With `paths_only`, `typical` says just which paths other calls take, as samples do.
std::vector<SlowPath> FindSlowPaths(const CallTree& slow, const CallTree& typical, bool paths_only);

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
  std::optional<Divergences> divergences;  // If the branches of both calls are known.
  std::vector<const Routine*> inferred;    // Callers that cut stacks lack, found in the code.

  // Of the thread that fired, as last seen. Both have the latest first.
  std::vector<const Routine*> stack;
  std::vector<LastCall> last_calls;
  PerfTime last_seen;

  Coverage coverage;
};

}  // namespace auxreel
