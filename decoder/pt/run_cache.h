#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/arrays.h"
#include "base/hash.h"
#include "decoder/pt/block_graph.h"
#include "decoder/pt/config.h"

namespace auxreel::pt {

// A run is the way from a block through a few decisions, up to the first call, return or indirect
// branch. Each block that runs start at has a table of them, indexed by the next decisions, and
// each entry names the next table. So a step is one load, with no hash and no key to compare.
// The table of the block at `jnz again; jmp *%rcx`, where `again` is `call work`:
//
//   index    run                                decisions used   next table
//   00       jnz not taken, jmp *%rcx           2                by the TIP's address
//   01       none: the Walker's deferred TIP
//   10, 11   jnz taken, call work               1                work's

// Where a table is, and how many decisions index it.
struct TableId {
  static constexpr unsigned kMaxWidth = 10;

  static constexpr TableId At(std::uint32_t first, unsigned width) {
    return {first << 6 | (64 - width)};
  }
  [[nodiscard]] std::uint32_t first() const { return bits >> 6; }
  [[nodiscard]] unsigned width() const { return 64 - (bits & 63); }
  [[nodiscard]] std::size_t IndexOf(std::uint64_t decisions) const {
    return first() + (decisions >> (bits & 63));
  }
  bool operator==(const TableId&) const = default;

  std::uint32_t bits;
};

// Two tables that stay empty: for an address that has not been looked up, and for one that only the
// walker may go to.
inline constexpr TableId kUnknownTable = TableId::At(0, 1);
inline constexpr TableId kForbiddenTable = TableId::At(2, 1);

// An entry of a table. Zero bytes: not worked out yet.
struct Link {
  // How a run ends. A return without a TIP is a compressed one.
  static constexpr std::uint32_t kCalls = 1 << 6;
  static constexpr std::uint32_t kReturns = 1 << 7;
  static constexpr std::uint32_t kTakesTip = 1 << 8;
  static constexpr std::uint32_t kHasBranches = 1 << 9;  // That are wanted.

  // A quiet run ends in none of these ways and has no branch that is wanted. It needs no cell.
  static constexpr Link Quiet(std::uint32_t instructions, unsigned decisions) {
    return {kUnknownTable, kQuiet | instructions << 10 | decisions};
  }
  static constexpr Link WithCells(std::uint32_t first_cell, std::uint32_t end, unsigned decisions) {
    return {kUnknownTable, first_cell << 10 | end | decisions};
  }

  [[nodiscard]] bool empty() const { return bits == 0; }
  [[nodiscard]] bool quiet() const { return (bits & kQuiet) != 0; }
  [[nodiscard]] unsigned decisions() const { return bits & 63; }
  [[nodiscard]] bool Ends(std::uint32_t ways) const { return (bits & ways) != 0; }
  [[nodiscard]] std::uint32_t quiet_instructions() const { return (bits - kQuiet) >> 10; }
  [[nodiscard]] std::uint32_t first_cell() const { return bits >> 10; }

  TableId next;  // Unless it returns or takes a TIP.
  std::uint32_t bits;

 private:
  static constexpr std::uint32_t kQuiet = 1U << 31;
};

// A run has a cell for each branch that is wanted, and at least one. Unless all branches are
// wanted, only the last can be, so the last cell always describes a run's call.
struct alignas(32) RunCell {
  static constexpr std::size_t kMostInARun = 16;

  std::uint64_t from;
  std::uint64_t to;
  std::uint16_t flags;
  std::uint16_t length;
  std::uint32_t instructions;  // Since the cell before, or the run's start.

  // In place of a Branch's time.
  std::uint8_t decisions;     // Since the run's start, up to and with this branch.
  std::uint8_t run_branches;  // This and the next are in the first cell.
  std::uint16_t run_instructions;
  TableId return_table;  // In a call's cell.

  [[nodiscard]] std::uint64_t return_address() const { return from + length; }
};

// The runs that one worker has met. Tables start small and lie in the order of their first use, so
// that a large program's stay close together; those of hot blocks are widened, so that a loop takes
// few steps. Owned by one thread.
class RunCache {
 public:
  RunCache(const Config& config, BlockGraph& graph, std::size_t max_bytes);

  // Neither ever moves.
  [[nodiscard]] Link* links() const { return links_.begin(); }
  [[nodiscard]] RunCell* cells() const { return cells_.begin(); }

  // The table to use now, where `known` may be unknown or replaced. Forbidden when there is no
  // room.
  TableId Find(const CodeSpace& space, std::uint64_t address, TableId known);

  [[nodiscard]] std::uint64_t AddressOf(TableId table) const;

  // Fills in the table's entry for these decisions. False if its run is the walker's business.
  bool Add(const CodeSpace& space, TableId table, std::uint64_t decisions);

  // A run of at most `count` decisions, which lasts until the next such call.
  std::optional<Link> BuildUncached(const CodeSpace& space, TableId table, std::uint64_t decisions,
                                    unsigned count);

  // Call it at even intervals with the table in use. One that comes up often is replaced.
  void Sample(TableId table, std::uint64_t decisions);

  // The targets of recent TIPs.
  [[nodiscard]] TableId FindTarget(std::uint32_t space, std::uint64_t address) const {
    const Target& target = targets_[SlotOf(address)];
    return target.address == address && target.space == space ? target.table : kUnknownTable;
  }
  void AddTarget(std::uint32_t space, std::uint64_t address, TableId table) {
    targets_[SlotOf(address)] = {address, space, table};
  }

  [[nodiscard]] bool full() const;
  void Clear();

 private:
  // In place of the Link before a table.
  struct Header {
    BlockId block;
    std::uint32_t sampled_at;
  };

  struct Target {
    std::uint64_t address;
    std::uint32_t space;
    TableId table;
  };
  static constexpr unsigned kTargetBits = 13;
  static std::size_t SlotOf(std::uint64_t address) {
    return Scatter(address) >> (64 - kTargetBits);
  }

  [[nodiscard]] Header HeaderOf(TableId table) const;
  TableId TableOf(BlockId block);
  TableId NewTable(BlockId block, unsigned width);
  std::optional<Link> Build(const CodeSpace& space, TableId table, std::uint64_t decisions,
                            unsigned count, std::uint32_t cell);

  const Config& config_;
  BlockGraph& graph_;
  LargeArray<Link> links_;
  LargeArray<RunCell> cells_;
  LargeArray<TableId> tables_{1024};  // By block. Zero bytes: none.
  const std::size_t most_wide_links_;
  std::uint32_t links_used_;
  std::uint32_t cells_used_;
  std::uint32_t wide_links_ = 0;
  std::uint32_t samples_ = 0;
  std::array<Target, 1 << kTargetBits> targets_{};
};

}  // namespace auxreel::pt
