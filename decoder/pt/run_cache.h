#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "base/arrays.h"
#include "base/hash.h"
#include "decoder/pt/block_graph.h"
#include "decoder/pt/config.h"
#include "decoder/pt/run_builder.h"

namespace auxreel::pt {

// A run is the way from a block through a few outcomes. Each block that runs start at has a table
// of them, indexed by the next outcomes, and each entry names the next table. So a step is one
// load, with no hash and no key to compare. The table of the block at `jnz again; jmp *%rcx`, where
// `again` is `call work` and `work` is `dec; ret`:
//
//   index    run                               outcomes used   next table
//   00, 01   jnz not taken, jmp *%rcx          1               by the TIP's address
//   10       jnz taken, call work              1               work's; pushes this one
//   11       jnz taken, call work, dec, ret    2               this one

// Where a table is, and how many outcomes index it.
struct TableId {
  static constexpr unsigned kMaxWidth = 10;
  static constexpr std::size_t kMostLinks = 1 << 26;

  static constexpr TableId At(std::uint32_t first, unsigned width) {
    return {first << 6 | (64 - width)};
  }
  [[nodiscard]] std::uint32_t first() const { return bits >> 6; }
  [[nodiscard]] unsigned width() const { return 64 - (bits & 63); }
  [[nodiscard]] std::size_t IndexOf(std::uint64_t outcomes) const {
    return first() + (outcomes >> (bits & 63));
  }
  bool operator==(const TableId&) const = default;

  std::uint32_t bits;
};

// It stays empty, and stands for wherever only the walker may go.
inline constexpr TableId kNoTable = TableId::At(0, 1);

// An entry of a table. It has all that a step needs, as numbers to add, so that a step has no
// branch that depends on the trace. Zero bytes: not worked out yet.
struct Link {
  // Where the next table is to be found.
  enum Source : std::uint8_t { kTip, kLink, kStack };

  TableId next;
  TableId return_site;  // Always written above the return stack's top.

  // Negated if the run ends in a return and that outcome is "not taken". Then the outcome is a
  // later branch's, and the return has a TIP.
  RunId run;

  std::uint8_t outcomes;
  std::int8_t depth_change;
  std::uint8_t tips;
  Source source;
};
static_assert(sizeof(Link) == 16);

// The runs that one worker has met. Tables start small and lie in the order of their first use, so
// that a large program's stay close together; those of hot blocks are widened, so that a loop takes
// few steps. Owned by one thread.
class RunCache {
 public:
  RunCache(const Config& config, BlockGraph& graph, std::size_t max_bytes);

  // They never move.
  [[nodiscard]] Link* links() const { return links_.begin(); }
  [[nodiscard]] RunBuilder& builder() { return builder_; }

  // These give kNoTable when there is no room.
  TableId TableOf(BlockId block);
  TableId TableAt(std::uint32_t space, std::uint64_t address) {
    const Target& target = targets_[SlotOf(address)];
    if (target.address == address && target.space == space) [[likely]] {
      return target.table;
    }
    return AddTarget(space, address);
  }

  [[nodiscard]] BlockId BlockOf(TableId table) const { return HeaderOf(table).block; }

  // Fills in the table's entry for these outcomes, unless there is no run for them.
  void Add(const CodeSpace& space, TableId table, std::uint64_t outcomes);

  // Call it at even intervals with the link in use. A table that comes up often gets a wider one in
  // its place, and a link that comes up learns of such replacements.
  void Sample(TableId table, Link& link);

  [[nodiscard]] bool full() const;
  void Clear();

 private:
  // In place of the Link before a table.
  struct Header {
    BlockId block;
    TableId latest;  // This table, or a wider one.
    std::uint32_t warm_since;
    std::uint32_t samples;  // Since then.
  };

  // Recent addresses of TIPs.
  struct Target {
    std::uint64_t address;
    std::uint32_t space;
    TableId table;
  };
  static constexpr unsigned kTargetBits = 14;
  static std::size_t SlotOf(std::uint64_t address) {
    return Scatter(address) >> (64 - kTargetBits);
  }

  [[nodiscard]] Header HeaderOf(TableId table) const {
    return Load<Header>(&links_[table.first() - 1]);
  }
  [[gnu::noinline]] TableId AddTarget(std::uint32_t space, std::uint64_t address);
  TableId NewTable(BlockId block, unsigned width);
  TableId Widen(TableId table);

  BlockGraph& graph_;
  RunBuilder builder_;
  LargeArray<Link> links_;
  LargeArray<TableId> tables_{1024};  // By block. Zero bytes: none.
  const std::size_t most_wide_links_;
  std::uint32_t links_used_;
  std::uint32_t wide_links_ = 0;
  std::uint32_t samples_ = 0;
  std::array<Target, 1 << kTargetBits> targets_{};
};

}  // namespace auxreel::pt
