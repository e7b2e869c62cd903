#pragma once

#include <array>
#include <cstdint>

#include "base/flat_table.h"
#include "base/large_array.h"
#include "decoder/code/block_graph.h"
#include "decoder/pt/config.h"

namespace auxreel::pt {

// A block, and the packets that come next: up to four short TNTs, and whether a TIP follows them.
struct RunKey {
  static constexpr std::uint64_t kTipFollows = std::uint64_t{1} << 31;

  std::uint64_t bits;

  static RunKey Of(BlockId block, std::uint32_t tnt_bytes, bool tip_follows) {
    return {std::uint64_t{tnt_bytes} << 32 | (tip_follows ? kTipFollows : 0) | block};
  }
  [[nodiscard]] BlockId block() const { return bits & (kTipFollows - 1); }
  [[nodiscard]] std::uint32_t tnt_bytes() const { return static_cast<std::uint32_t>(bits >> 32); }
  [[nodiscard]] bool tip_follows() const { return (bits & kTipFollows) != 0; }

  [[nodiscard]] std::uint64_t Hash() const { return bits; }
  bool operator==(const RunKey&) const = default;
};

// A Branch without its time.
struct RunBranch {
  std::uint64_t from;
  std::uint64_t to;
  std::uint16_t flags;
  std::uint16_t length;
  std::uint32_t instructions;
};

// The whole effect of a key's packets, worked out once.
struct Run {
  static constexpr std::size_t kMaxBranches = 64;
  static constexpr std::size_t kMaxPushes = 4;
  static constexpr std::size_t kMaxDepth = 16;  // Of calls, also those that return within it.

  enum class End : std::uint8_t {
    kNone,      // An empty slot.
    kAtBlock,   // The outcomes have run out.
    kAtTip,     // The last branch goes where the TIP says.
    kAtReturn,  // The last branch is a compressed return to a caller from before the run.
    kRefused,   // Something rare comes first: the walker must take this packet.
  };

  RunKey key;
  BlockId next;           // With kAtBlock.
  std::uint32_t effects;  // Where RunCache::effects() has its pushes, and then its branches.
  std::uint16_t instructions;
  std::uint16_t instructions_after;  // After the last of its branches.
  End end;
  std::uint8_t branches;
  std::uint8_t early_branches;  // Those that come before the first packet takes effect.
  bool last_is_open;            // The last of its branches lacks its target.
  std::uint8_t pushes;
  bool pops;                // The TIP belongs to a return to a caller from before the run.
  std::uint8_t bytes_used;  // Whole TNT packets.
  std::uint8_t rest;        // What is left of the next one, as a short TNT, or zero if all is.
  std::uint32_t first_instructions;  // Of its first branch.

  [[nodiscard]] bool empty() const { return end == End::kNone; }
};

// The runs that one worker has met. Owned by one thread.
class RunCache {
 public:
  using Pushes = std::array<BlockId, Run::kMaxPushes>;

  // Copies may read this far past a run's effects.
  static constexpr std::size_t kSlack = 256;

  RunCache(const Config& config, BlockGraph& graph) : config_(config), graph_(graph) {}

  // Works out and stores the run of a key that is not there yet. May add blocks to the graph.
  void Add(const CodeSpace& space, RunKey key);

  // Both are valid until the next Add().
  [[nodiscard]] FlatTable<Run>::View table() const { return runs_.view(); }
  [[nodiscard]] const std::uint64_t* effects() const { return effects_.begin(); }

  [[nodiscard]] std::size_t bytes() const { return runs_.bytes() + used_ * sizeof(std::uint64_t); }
  void Clear();

 private:
  const Config& config_;
  BlockGraph& graph_;
  FlatTable<Run> runs_;
  LargeArray<std::uint64_t> effects_{4096};
  std::size_t used_ = 0;
};

}  // namespace auxreel::pt
