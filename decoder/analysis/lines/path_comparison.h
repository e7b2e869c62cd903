// Finds where the path of a slow call parts from that of a typical one, by addresses.
//
// Each piece of code that ran more often in the slow call has a cost: its instructions, its waits
// and its callees. That cost is charged to the loop or the branch that did most to make it run more
// often. A callee that was called as often, and took longer, is compared in its turn.
#pragma once

#include <cstdint>
#include <vector>

#include "decoder/analysis/lines/call_path.h"
#include "decoder/analysis/lines/flow_graph.h"

namespace auxreel {

struct TimedPath {
  const CallPath& path;
  std::uint64_t duration;
};

// Addresses are those of the slow call's process, and counts have the slow call first.
struct PathDifference {
  bool loop = false;
  std::vector<std::uint64_t> tests;  // The branch; or those of FlowGraph::Loop, with its `ends`.
  std::vector<std::uint64_t> ends;
  std::vector<std::uint64_t> call_sites;  // Innermost first.
  FlowGraph::Counts count{};              // How often the branch went that way; the loop's trips.
  FlowGraph::Counts reached{};            // How often the branch ran; the loop's entries.
  double extra = 0;  // In the unit of the durations. 0 for a loop that follows from the one before.
};

struct PathComparison {
  // Each is a difference, and for a branch perhaps the loop that it led to or kept going. The
  // dearest come first. Small ones are kept too, since they may be copies of one line that add up.
  std::vector<std::vector<PathDifference>> causes;
  bool incomplete = false;  // See CountedPath.
};

PathComparison CompareCallPaths(const TimedPath& slow, const TimedPath& typical);

}  // namespace auxreel
