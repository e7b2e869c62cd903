#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <tuple>

#include "decoder/pipeline/code_counts.h"

namespace auxreel::test {

// All that a CountSink is told, summed.
struct SummedCounts final : CountSink {
  // By process, first address, last address and instructions.
  using Blocks =
      std::map<std::tuple<std::int32_t, std::uint64_t, std::uint64_t, unsigned>, std::uint64_t>;
  // By process, from, to, flags, and whether it is taken.
  using Edges = std::map<std::tuple<std::int32_t, std::uint64_t, std::uint64_t, unsigned, bool>,
                         std::uint64_t>;

  [[nodiscard]] bool WantsIndirectJumps() const override { return indirect_jumps; }
  bool Takes(std::int32_t /*pid*/, std::int32_t tid, PerfTime time) override {
    return !takes || takes(tid, time);
  }
  void OnCounts(const CodeCounts& counts) override {
    for (const BlockCount& block : counts.blocks) {
      blocks[{counts.pid, block.address, block.last_address, block.instructions}] += block.count;
    }
    for (const EdgeCount& edge : counts.edges) {
      edges[{counts.pid, edge.from, edge.to, edge.flags, edge.taken}] += edge.count;
    }
    ++calls;
  }

  bool indirect_jumps = true;
  std::function<bool(std::int32_t tid, PerfTime time)> takes;
  Blocks blocks;
  Edges edges;
  unsigned calls = 0;
};

}  // namespace auxreel::test
