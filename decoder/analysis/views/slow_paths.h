// Compares the call tree of a slow call with that of a typical one. It keeps no state.
#pragma once

#include <cstdint>
#include <vector>

#include "decoder/analysis/call_tree.h"

namespace auxreel {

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

}  // namespace auxreel
