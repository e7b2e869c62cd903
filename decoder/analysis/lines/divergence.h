// The branches and loops that made a slow call slow, with their files and lines. Plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "decoder/analysis/lines/path_comparison.h"
#include "decoder/resolve/symbolizer.h"

namespace auxreel {

// Its text is untrusted.
struct CodePosition {
  std::string function;
  std::string dso;
  std::uint64_t address = 0;  // As linked.
  std::string file;           // Empty if no line is known.
  std::uint32_t line = 0;
  bool inlined = false;  // Into the next.
};

// As a PathDifference.
struct Divergence {
  bool loop = false;
  std::vector<CodePosition> stack;  // The branch or the loop, and then the calls that lead there.
  FlowGraph::Counts count{};
  FlowGraph::Counts reached{};
  std::uint64_t extra = 0;
};

struct Divergences {
  std::vector<Divergence> found;
  bool incomplete = false;  // Only the start of a call was compared.
};

// Nothing unless the branches of both calls were kept.
std::optional<Divergences> FindDivergences(const TimedPath& slow, const TimedPath& typical,
                                           const TaskTable& tasks, Symbolizer& symbols);

}  // namespace auxreel
