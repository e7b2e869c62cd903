#pragma once

#include <array>
#include <cstdint>

#include "base/large_array.h"
#include "decoder/code/block_graph.h"
#include "decoder/pt/config.h"

namespace auxreel::pt {

// A place in the code, and the packets that come next: up to four short TNTs, and perhaps a TIP.
struct RunKey {
  std::uint64_t address;
  std::uint64_t packets;  // The TNTs' bytes, then a bit for the TIP, then the code space.

  static RunKey Of(std::uint32_t space, std::uint64_t address, std::uint32_t tnts,
                   bool tip_follows) {
    return {address, std::uint64_t{space} << 33 | std::uint64_t{tip_follows} << 32 | tnts};
  }
  [[nodiscard]] std::uint32_t tnts() const { return static_cast<std::uint32_t>(packets); }
  [[nodiscard]] bool tip_follows() const { return (packets >> 32 & 1) != 0; }

  bool operator==(const RunKey&) const = default;
};

// A Branch without its time. Addresses count from the run's.
struct RunBranch {
  std::int32_t from;
  std::int32_t to;
  std::uint16_t flags;
  std::uint16_t length;
  std::uint32_t instructions;
};

// The whole effect of a key's packets, worked out once. It fills one cache line.
struct alignas(64) Run {
  static constexpr std::size_t kMaxBranches = 64;
  static constexpr std::size_t kGroup = 4;  // Branches are copied this many at a time.
  static constexpr std::size_t kMaxPushes = 4;
  static constexpr std::size_t kMaxDepth = 16;  // Of calls, also those that return within it.

  enum class End : std::uint8_t {
    kRefused,   // Something rare comes first: the walker must take this packet.
    kAtBlock,   // The outcomes have run out.
    kAtTip,     // The last branch goes where the TIP says.
    kAtReturn,  // The last branch is a compressed return to a caller from before the run.
  };

  RunKey key;
  std::uint64_t next;  // With kAtBlock.
  const RunBranch* branches;
  std::array<std::int32_t, kMaxPushes> pushes;
  std::uint16_t instructions;
  std::uint16_t instructions_after;  // After the last of its branches.
  End end;
  std::uint8_t branch_count;
  std::uint8_t early_branches;  // Those that come before the first packet takes effect.
  std::uint8_t open_branch;     // The index of the one that lacks its target, or `branch_count`.
  std::uint8_t push_count;
  bool pops;                // The TIP belongs to a return to a caller from before the run.
  std::uint8_t bytes_used;  // Whole TNT packets.
  std::uint8_t rest;        // What is left of the next one, as a short TNT, or zero if all is.
  std::uint32_t forecast;   // The slot that was used a few runs after this one, last time.
};

// The runs that one worker has met lately. It is fixed in size, because working a run out again
// costs no more than fetching it from main memory. Owned by one thread.
class RunCache {
 public:
  // Small enough to live in registers.
  struct Table {
    Run* slots;
    unsigned shift;

    // A key has one slot, which may hold another key's run. Whether a TIP follows takes longest to
    // find out and rarely tells two runs apart, so it is left out.
    [[nodiscard]] std::size_t SlotOf(std::uint32_t space, std::uint64_t address,
                                     std::uint32_t tnts) const {
      constexpr std::uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
      return ((address + (std::uint64_t{space} << 47) + (std::uint64_t{tnts} << 26)) *
              kGoldenRatio) >>
             shift;
    }
  };

  RunCache(const Config& config, BlockGraph& graph, std::size_t max_bytes);

  [[nodiscard]] Table table() const;

  // Works the key's run out into its slot. Its branches can be read in whole groups of kGroup.
  void Add(const CodeSpace& space, RunKey key);

  void Clear();

 private:
  const Config& config_;
  BlockGraph& graph_;
  LargeArray<Run> runs_;
  LargeArray<RunBranch> branches_;  // When it is full, all runs are dropped.
  std::size_t used_ = 0;
};

}  // namespace auxreel::pt
