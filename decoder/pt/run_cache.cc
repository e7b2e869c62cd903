#include "decoder/pt/run_cache.h"

#include <algorithm>
#include <bit>

#include "proto/event/events.h"

namespace auxreel::pt {
namespace {

constexpr unsigned kFirstWidth = 2;
constexpr unsigned kWidening = 2;
static_assert((TableId::kMaxWidth - kFirstWidth) % kWidening == 0);

// A table is hot if it comes up twice within this many samples.
constexpr std::uint32_t kRecentSamples = 64;

// In a long trace every table comes up twice by chance, so widening has a budget. With that spent,
// the cache starts afresh now and then, since other code may have become hot.
constexpr std::size_t kMostWideLinks = 3 << 17;
constexpr std::uint32_t kSamplesPerStart = 1 << 22;

// The two empty tables come first, and the place for an uncached run.
constexpr std::uint32_t kFirstLink = 4;
constexpr std::uint32_t kCellsPerRun = 1 + RunCell::kMostInARun;
constexpr std::uint32_t kFirstCell = kCellsPerRun;

// The most that one call can need, and the most that the ids have bits for.
constexpr std::size_t kSpareLinks = 2 << TableId::kMaxWidth;
constexpr std::size_t kSpareCells = 2 * kCellsPerRun;
constexpr std::size_t kMostItems = 1 << 21;

// Follows the graph through some decisions, and writes the run's cells.
class RunBuilder {
 public:
  RunBuilder(const Config& config, BlockGraph& graph, const CodeSpace& space, BlockId first,
             std::uint64_t decisions, RunCell* cells)
      : config_(config),
        graph_(graph),
        space_(space),
        cells_(cells),
        block_(first),
        start_(graph.AddressOf(first)),
        decisions_(decisions) {}

  // Stops at once after `count` decisions. False if it meets the walker's business.
  bool Build(unsigned count) {
    constexpr unsigned kMaxBlocks = 128;
    for (unsigned blocks = 1;; ++blocks) {
      const Block& block = graph_.Disassembled(space_, block_);
      if (!Follow(block)) return false;
      if (end_ != 0 || used_ == count) return true;
      // A run that neither decides nor pushes a return address might be an endless loop.
      if (block.shape.ending == BlockEnd::kCall || blocks == kMaxBlocks ||
          branches_ == RunCell::kMostInARun) {
        return used_ > 0;
      }
      block_ = Successor();
    }
  }

  Link Finish(std::uint32_t first_cell) {
    if (end_ == 0 && branches_ == 0) return Link::Quiet(instructions_, used_);
    cells_->run_instructions = static_cast<std::uint16_t>(instructions_);
    cells_->run_branches = static_cast<std::uint8_t>(branches_);
    return Link::WithCells(first_cell, end_ | (branches_ != 0 ? Link::kHasBranches : 0), used_);
  }

  [[nodiscard]] std::uint32_t end() const { return end_; }
  [[nodiscard]] RunCell& last_cell() const { return cells_[std::max(branches_, 1U) - 1]; }

  // Where the last block leads, if the code says so, and where its call returns.
  BlockId Successor() { return graph_.Successor(block_, next_); }
  BlockId ReturnSite() { return graph_.Successor(block_, last_cell().return_address()); }

 private:
  bool Follow(const Block& block) {
    instructions_ += block.shape.instructions;
    if (block.pushes_return()) {
      end_ = Link::kCalls;
      if (!config_.KeepsContext(start_, block.next_address())) return false;
    }
    switch (block.shape.ending) {
      case BlockEnd::kConditional: {
        const bool taken = Decide();
        return GoTo(block, taken ? block.target_address() : block.next_address(), taken);
      }
      case BlockEnd::kPlain:
      case BlockEnd::kPageSwitch:
        return GoTo(block, block.next_address(), false);
      case BlockEnd::kJump:
      case BlockEnd::kCall:
        return GoTo(block, block.target_address(), true);
      case BlockEnd::kReturn:
        end_ = Link::kReturns | (Decide() ? 0 : Link::kTakesTip);
        Emit(block, true);
        return end_ != Link::kReturns || config_.return_compression;
      case BlockEnd::kIndirectJump:
      case BlockEnd::kIndirectCall:
        if (Decide()) return false;
        end_ |= Link::kTakesTip;
        Emit(block, true);
        return true;
      default:
        return false;
    }
  }

  bool Decide() { return (decisions_ << used_++) >> 63 != 0; }

  bool GoTo(const Block& block, std::uint64_t address, bool is_branch) {
    next_ = address;
    Emit(block, is_branch);
    return config_.KeepsContext(start_, address);
  }

  // Writes it either way, since whether it is wanted cannot be predicted.
  void Emit(const Block& block, bool is_branch) {
    cells_[branches_] = {.from = block.last_address(),
                         .to = next_,
                         .flags = block.shape.flags,
                         .length = block.shape.last_length,
                         .instructions = instructions_ - counted_,
                         .decisions = static_cast<std::uint8_t>(used_)};
    const bool wanted = (is_branch ? block.shape.flags & config_.wanted_branches : 0) != 0;
    branches_ += wanted ? 1 : 0;
    counted_ = wanted ? instructions_ : counted_;
  }

  const Config& config_;
  BlockGraph& graph_;
  const CodeSpace& space_;
  RunCell* const cells_;
  BlockId block_;
  const std::uint64_t start_;
  const std::uint64_t decisions_;
  unsigned used_ = 0;
  std::uint32_t end_ = 0;
  std::uint64_t next_ = 0;
  std::uint32_t instructions_ = 0;
  std::uint32_t counted_ = 0;  // By the branches so far.
  std::uint32_t branches_ = 0;
};

}  // namespace

RunCache::RunCache(const Config& config, BlockGraph& graph, std::size_t max_bytes)
    : config_(config),
      graph_(graph),
      links_(std::clamp(max_bytes / 3 / sizeof(Link), 2 * kSpareLinks, kMostItems)),
      cells_(std::clamp(max_bytes / 3 * 2 / sizeof(RunCell), 2 * kSpareLinks, kMostItems)),
      most_wide_links_(std::min(kMostWideLinks, links_.size() / 3)),
      links_used_(kFirstLink),
      cells_used_(kFirstCell) {}

TableId RunCache::Find(const CodeSpace& space, std::uint64_t address, TableId known) {
  if (known == kForbiddenTable || full()) return kForbiddenTable;
  return TableOf(known == kUnknownTable ? graph_.At(space.id, address) : HeaderOf(known).block);
}

std::uint64_t RunCache::AddressOf(TableId table) const {
  return graph_.AddressOf(HeaderOf(table).block);
}

bool RunCache::Add(const CodeSpace& space, TableId table, std::uint64_t decisions) {
  const auto link = Build(space, table, decisions, table.width(), cells_used_);
  if (!link) return false;
  if (!link->quiet()) cells_used_ += std::max<std::uint32_t>(cells_[cells_used_].run_branches, 1);

  // It also serves for all that differ only in decisions that it did not use.
  const unsigned unused = table.width() - link->decisions();
  const std::size_t first = (table.IndexOf(decisions) - table.first()) >> unused << unused;
  std::fill_n(&links_[table.first() + first], std::size_t{1} << unused, *link);
  return true;
}

std::optional<Link> RunCache::BuildUncached(const CodeSpace& space, TableId table,
                                            std::uint64_t decisions, unsigned count) {
  return Build(space, table, decisions, count, /*cell=*/0);
}

[[gnu::flatten]] std::optional<Link> RunCache::Build(const CodeSpace& space, TableId table,
                                                     std::uint64_t decisions, unsigned count,
                                                     std::uint32_t cell) {
  if (full()) return std::nullopt;
  RunBuilder builder(config_, graph_, space, HeaderOf(table).block, decisions, &cells_[cell]);
  if (!builder.Build(count)) return std::nullopt;
  Link link = builder.Finish(cell);
  if ((builder.end() & (Link::kReturns | Link::kTakesTip)) == 0) {
    link.next = TableOf(builder.Successor());
  }
  if ((builder.end() & Link::kCalls) != 0) {
    builder.last_cell().return_table = TableOf(builder.ReturnSite());
  }
  return link;
}

void RunCache::Sample(TableId table, std::uint64_t decisions) {
  ++samples_;
  const Link link = links_[table.IndexOf(decisions)];
  const bool cut_short =
      link.decisions() == table.width() && !link.Ends(Link::kReturns | Link::kTakesTip);
  if (!cut_short || table.width() == TableId::kMaxWidth) return;
  if (wide_links_ >= most_wide_links_ || full()) return;
  const Header header = HeaderOf(table);
  Store(&links_[table.first() - 1], Header{header.block, samples_});
  if (header.sampled_at == 0 || samples_ - header.sampled_at > kRecentSamples) return;

  // Whatever still leads to the old table then finds it empty, and asks again.
  std::fill_n(&links_[table.first()], std::size_t{1} << table.width(), Link{});
  wide_links_ += 1U << NewTable(header.block, table.width() + kWidening).width();
}

bool RunCache::full() const {
  return links_used_ + kSpareLinks > links_.size() || cells_used_ + kSpareCells > cells_.size() ||
         (wide_links_ >= most_wide_links_ && samples_ >= kSamplesPerStart);
}

void RunCache::Clear() {
  std::fill_n(links_.begin(), links_used_, Link{});
  std::fill(tables_.begin(), tables_.end(), TableId{});
  targets_ = {};
  links_used_ = kFirstLink;
  cells_used_ = kFirstCell;
  wide_links_ = samples_ = 0;
}

RunCache::Header RunCache::HeaderOf(TableId table) const {
  return Load<Header>(&links_[table.first() - 1]);
}

TableId RunCache::TableOf(BlockId block) {
  if (block >= tables_.size()) tables_.Resize(std::bit_ceil(std::size_t{block} + 1));
  return tables_[block] != TableId{} ? tables_[block] : NewTable(block, kFirstWidth);
}

TableId RunCache::NewTable(BlockId block, unsigned width) {
  Store(&links_[links_used_], Header{.block = block});
  const TableId table = TableId::At(links_used_ + 1, width);
  links_used_ += 1 + (1U << width);
  return tables_[block] = table;
}

}  // namespace auxreel::pt
