// What each run is made of. A run is the way from a block through a few decisions; run_cache.h says
// how they are found. One worker appends. Nothing is ever changed or moved, so any thread may read
// the runs that a job has told it of.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>

#include "base/arrays.h"
#include "decoder/program/block_shape.h"
#include "proto/event/events.h"

namespace auxreel::pt {

using EdgeId = std::uint32_t;  // From 1.

// A run's index, from 1, and beside it what must be known before the run itself is loaded.
struct RunId {
  static constexpr std::size_t kMostRuns = 1 << 20;
  static constexpr unsigned kMostInstructions = 128;

  static constexpr RunId Of(std::size_t index, unsigned instructions, unsigned branches,
                            bool counts_target) {
    return {static_cast<std::int32_t>(index << 11 | (instructions - 1) << 4 |
                                      (counts_target ? 8 : 0) | branches)};
  }
  [[nodiscard]] std::size_t index() const { return static_cast<std::uint32_t>(bits) >> 11; }
  [[nodiscard]] unsigned instructions() const { return (bits >> 4 & 127) + 1; }
  [[nodiscard]] unsigned branches() const { return bits & 7; }  // That are wanted.

  // Whether it ends in a TIP, and the edge to that address is to be counted.
  [[nodiscard]] bool counts_target() const { return (bits & 8) != 0; }

  std::int32_t bits;  // Zero is no run.
};
static_assert(kMaxBlockInstructions <= RunId::kMostInstructions);

// A block, and one way out of it. It begins as a Branch does, so that one is made by copying it.
struct Edge {
  std::uint64_t from = 0;  // The block's last instruction.
  std::uint64_t to = 0;    // Zero if only the trace tells.
  std::uint16_t flags = 0;
  std::uint16_t length = 0;
  std::uint32_t instructions = 0;
  std::uint16_t last_offset = 0;
  ExecMode mode = ExecMode::k64;
  bool taken = false;
  bool decides = false;            // It uses an outcome or a TIP.
  bool stays_in_function = false;  // A direct jump, and only if that was asked.

  [[nodiscard]] std::uint64_t block_address() const { return from - last_offset; }
  bool operator==(const Edge&) const = default;
};
static_assert(sizeof(Edge) == 32);

// Decisions and instructions in one word, so that one addition moves both on. The sum of
// kMostRuns runs fits.
struct Progress {
  static constexpr std::size_t kMostRuns = 128;
  static constexpr unsigned kInstructionBits = 20;

  static constexpr Progress Of(std::uint32_t decisions, std::uint32_t instructions) {
    return {decisions << kInstructionBits | instructions};
  }
  [[nodiscard]] std::uint32_t decisions() const { return bits >> kInstructionBits; }
  [[nodiscard]] std::uint32_t instructions() const { return bits & ((1U << kInstructionBits) - 1); }

  std::uint32_t bits;
};

// How many have a `key` below `bound`. No comparison can be predicted, so none is a branch.
template <typename Key>
[[gnu::always_inline]] inline std::size_t CountBelow(std::span<const Progress> sorted,
                                                     std::uint64_t bound, Key key) {
  if (sorted.empty()) return 0;
  const auto is_below = [&](std::size_t i) {
    return std::size_t{std::invoke(key, sorted[i]) < bound};
  };
  std::size_t below = 0;
  for (std::size_t left = sorted.size(); left > 1; left -= left / 2) {
    below += left / 2 & -is_below(below + left / 2 - 1);
  }
  return below + is_below(below);
}

struct RunSummary {
  Progress length;
  std::uint32_t first_block;  // In the worker's graph, which with `outcomes` gives all the others.
  std::uint16_t outcomes;     // From the highest bit.
  bool returns;               // It ends in a return, with its call in another run.
  bool is_indirect;           // It ends in a jump or a call that has a TIP.
  std::uint32_t edges_end;    // Its edges follow those of the run before, if edges are counted.
};

// The branches of a run that are wanted. Each half is copied as one vector, whatever the count.
struct alignas(64) RunBranches {
  static constexpr unsigned kMost = 6;

  // Unless jumps are wanted, this many will do, and a narrower vector is stored faster.
  static constexpr unsigned kFew = 4;
  static constexpr unsigned MostOf(std::uint16_t wanted_flags) {
    return (wanted_flags & branch_flag::kBranch) != 0 ? kMost : kFew;
  }

  std::array<Progress, kMost> at;  // From the run's start, up to and with the branch.
  std::uint32_t unused;
  Progress length;

  // Where each Edge is, in bytes. One more than that for a jump that stays in its function.
  std::array<std::uint32_t, kMost> edges;
  std::uint64_t start;  // The run's first address.
};
static_assert(sizeof(RunBranches) == 64);

struct RunBook {
  static constexpr std::size_t kEdgesPerRun = 8;  // On average, in `edge_lists`.

  explicit RunBook(std::size_t most_runs)
      : runs(most_runs),
        branches(most_runs),
        edges(most_runs),
        edge_lists(most_runs * kEdgesPerRun) {}

  [[nodiscard]] const RunSummary& operator[](RunId run) const { return runs[run.index()]; }
  [[nodiscard]] std::span<const EdgeId> EdgesOf(RunId run) const {
    return {&edge_lists[runs[run.index() - 1].edges_end], &edge_lists[runs[run.index()].edges_end]};
  }

  // Only what the Config asks for is written, and the rest takes no memory.
  LargeArray<RunSummary> runs;
  LargeArray<RunBranches> branches;
  LargeArray<Edge> edges;
  LargeArray<EdgeId> edge_lists;
};

}  // namespace auxreel::pt
