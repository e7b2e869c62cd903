// The disassembled code, as basic blocks.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <utility>

#include "base/arrays.h"
#include "decoder/program/block_shape.h"
#include "decoder/pt/function_extent.h"
#include "decoder/trace/task_table.h"

namespace auxreel {

using BlockId = std::uint32_t;  // Zero is no block.

// Code that does not change, as run in one mode: a process's or the kernel's, between two changes.
struct CodeSpace {
  std::uint32_t id = 0;
  std::int32_t pid = -1;
  PerfTime as_of;
  ExecMode mode = ExecMode::k64;
};

// Code is read as of this time. Maps are only added until then, so the answer does not depend on
// which worker asks first, and a trace whose time lags still finds its code.
constexpr PerfTime LastMomentOf(const CodeVersion& version) {
  return version.until == kEndOfTime ? kEndOfTime : PerfTime{version.until.ns - 1};
}

struct Block {
  std::uint64_t address = 0;
  std::uint32_t space = 0;
  std::array<BlockId, 2> successors{};  // The target and the next block, filled in on first use.
  BlockShape shape;

  [[nodiscard]] std::uint64_t last_address() const { return address + shape.last_offset; }
  [[nodiscard]] std::uint64_t next_address() const { return last_address() + shape.last_length; }
  [[nodiscard]] std::uint64_t target_address() const {
    return next_address() + static_cast<std::uint64_t>(shape.displacement);
  }

  // A call to the next instruction only fetches its own address, and the CPU does not count it.
  [[nodiscard]] bool pushes_return() const {
    return shape.ending == BlockEnd::kIndirectCall ||
           (shape.ending == BlockEnd::kCall && shape.displacement != 0);
  }
};

// The basic blocks that one worker has met, linked to their successors. A block starts as a bare
// address and is disassembled when it first runs. When code changes, its space gets a new id and
// the old blocks are never found again. Owned by one thread.
class BlockGraph {
 public:
  BlockGraph(const TaskTable& tasks, const pt::FunctionExtent& function_extent)
      : tasks_(tasks), function_extent_(function_extent) {}

  CodeSpace SpaceOf(std::int32_t pid, const CodeVersion& version, ExecMode mode);

  BlockId At(std::uint32_t space, std::uint64_t address);

  // The same for a block's direct target or next address, which takes no look-up after the first
  // time.
  BlockId Successor(BlockId id, std::uint64_t address) {
    const Block& block = blocks_[id];
    const bool falls_through = address == block.next_address();
    const BlockId linked = block.successors[falls_through];
    return linked != 0 ? linked : Link(id, address, falls_through);
  }

  // The block with its shape, whose ending stays kUnknown for as long as there is no code. Valid
  // until a block is added.
  const Block& Disassembled(const CodeSpace& space, BlockId id) {
    Block& block = blocks_[id];
    if (block.shape.ending == BlockEnd::kUnknown) {
      block.shape = ShapeAt(space, block.address, kMaxBlockInstructions);
    }
    return block;
  }

  [[nodiscard]] std::uint64_t AddressOf(BlockId id) const { return blocks_[id].address; }

  // Of the first `limit` instructions at `address`, or fewer.
  BlockShape ShapeAt(const CodeSpace& space, std::uint64_t address, unsigned limit);

  // False unless there is a FunctionExtent to ask.
  bool InOneFunction(const CodeSpace& space, std::uint64_t from, std::uint64_t to);

  [[nodiscard]] std::size_t bytes() const;
  void Clear();

 private:
  // A BlockId, and above it some bits of the block's hash. Zero is empty.
  using IndexEntry = std::uint32_t;
  static constexpr BlockId kMostBlocks = (1 << 26) - 1;

  // A copy of code, because asking the task table takes a lock that all workers share.
  struct Page {
    static constexpr std::size_t kSize = 4096;
    std::uint64_t address;
    std::uint32_t space;
    std::uint32_t size;
    std::array<std::byte, kSize + 112> bytes;  // They run on into the next page.
  };

  struct KnownFunction {
    AddressRange extent;
    std::uint32_t space = 0;
  };

  struct Place {
    IndexEntry* entry;
    IndexEntry tag;
  };
  [[nodiscard]] Place Find(std::uint32_t space, std::uint64_t address) const;
  void Grow();

  const Page& PageOf(const CodeSpace& space, std::uint64_t address);
  BlockId Link(BlockId id, std::uint64_t address, bool falls_through);

  const TaskTable& tasks_;
  const pt::FunctionExtent& function_extent_;
  std::map<std::pair<std::uint64_t, ExecMode>, std::uint32_t> spaces_;
  LargeArray<Block> blocks_{1024};
  BlockId count_ = 1;
  LargeArray<IndexEntry> index_{2048};           // Open addressing, at most half full.
  LargeArray<Page> pages_{64};                   // More as the blocks grow in number.
  std::array<KnownFunction, 1024> functions_{};  // Recent ones, by an address in them.
};

}  // namespace auxreel
