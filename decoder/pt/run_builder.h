// Follows the block graph through some outcomes, and writes that run into a RunBook. Owned by a
// RunCache.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/arrays.h"
#include "decoder/pt/block_graph.h"
#include "decoder/pt/config.h"
#include "decoder/pt/run_book.h"

namespace auxreel::pt {

// A run goes through jumps, through a call, and on through that call's return. It ends with any
// other return or with a TIP, and before a second call, when its outcomes or its room are used up,
// or where the walker is needed. So it pushes or pops one return address at most.
class RunBuilder {
 public:
  struct Run {
    RunId id{};
    unsigned outcomes = 0;    // How many it used. That of its last return counts, whatever it is.
    BlockId next = 0;         // Unless it ends in one of these two ways:
    bool pops = false;        // a return, with return compression;
    bool takes_tip = false;   // any other indirect branch.
    BlockId return_site = 0;  // Of the call that it has not returned from.
  };

  RunBuilder(const Config& config, BlockGraph& graph, std::size_t most_runs);

  // Uses up to `count` outcomes, from the highest bit. There is none if the first block is the
  // walker's business, or if the run might be part of an endless loop.
  std::optional<Run> Build(const CodeSpace& space, BlockId first, std::uint64_t outcomes,
                           unsigned count);

  // The run of just this block, which is made once. No run if it is the walker's business.
  RunId OneBlock(const CodeSpace& space, BlockId block, bool taken);

  [[nodiscard]] const std::shared_ptr<RunBook>& book() const { return book_; }
  [[nodiscard]] bool full() const;
  [[nodiscard]] std::size_t bytes() const;

  // Starts a new book.
  void Clear();

 private:
  static constexpr unsigned kMostBlocks = 48;
  class Draft;

  // By block, and then by whether it is taken. A call's first edge is that of its last return.
  struct Known {
    std::array<EdgeId, 2> edges;
    std::array<RunId, 2> runs;
  };
  Known& KnownOf(BlockId block);

  const Config& config_;
  BlockGraph& graph_;
  std::shared_ptr<RunBook> book_;
  LargeArray<Known> known_{1024};
  std::size_t runs_ = 1;
  EdgeId edges_ = 1;
};

// Visits the blocks of a run, until `visit` returns false. It gets the block, and whether it uses a
// decision.
template <typename Visit>
void ForEachBlock(BlockGraph& graph, const CodeSpace& space, const RunSummary& run, Visit visit) {
  BlockId call = 0;
  unsigned outcomes = run.outcomes;
  for (BlockId id = run.first_block;;) {
    const Block block = graph.Disassembled(space, id);
    const BlockEnd ending = block.shape.ending;
    if (!visit(block, ending >= BlockEnd::kConditional)) return;
    const bool taken = ending == BlockEnd::kConditional
                           ? (outcomes & 0x8000) != 0
                           : ending == BlockEnd::kJump || ending == BlockEnd::kCall;
    if (ending >= BlockEnd::kConditional) outcomes <<= 1;
    if (block.pushes_return()) call = id;
    id = ending == BlockEnd::kReturn
             ? graph.Successor(call, graph.Disassembled(space, call).next_address())
             : graph.Successor(id, taken ? block.target_address() : block.next_address());
  }
}

}  // namespace auxreel::pt
