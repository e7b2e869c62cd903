// The functions that ran, with their calls of each other, from counts alone.
//
// Counts do not tell what one call cost, since that takes a stack. A callee's cost is therefore
// shared among its callers by their numbers of calls, as gprof does (Graham, Kessler and McKusick,
// 1982). Own costs and numbers of calls are exact.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "decoder/analysis/lines/counted_code.h"
#include "decoder/pipeline/filter.h"

namespace auxreel {

struct CountedCallGraph {
  struct Call {
    std::uint64_t from = 0;
    std::size_t callee = 0;
    std::uint64_t count = 0;
    std::uint64_t instructions = 0;  // In the callee and below it: an estimate.
  };

  struct Node {
    CountedFunction function;
    std::vector<CountedInstruction> ran;
    std::uint64_t instructions = 0;
    std::vector<Call> calls;  // By offset. A jump to another function's start is one too.
  };

  // Of the functions that `selection` takes.
  CountedCallGraph(const CodeProfile& profile, const EventFilter& selection);

  std::vector<Node> nodes;  // Those of one CountedCode are together, by offset.
};

}  // namespace auxreel
