#include "decoder/pt/run_cache.h"

#include <algorithm>
#include <bit>

namespace auxreel::pt {
namespace {

// Most blocks are cold, and their tables must be small.
constexpr unsigned kFirstWidth = 3;
constexpr unsigned WiderThan(unsigned width) { return width == kFirstWidth ? 6 : width + 2; }

// A table is hot if it comes up this often within so many samples.
constexpr std::uint32_t kHotSamples = 4;
constexpr std::uint32_t kRecentSamples = 4096;

// In a long trace many a table is hot for a while, so widening has a budget. With that spent, the
// cache starts afresh now and then, since other code may have become hot.
constexpr std::size_t kMostWideLinks = 3 << 17;
constexpr std::uint32_t kSamplesPerStart = 1 << 24;

constexpr std::uint32_t kFirstLink = 2;  // After kNoTable's.

// The most that one call can need.
constexpr std::size_t kSpareLinks = 2 << TableId::kMaxWidth;

// Fewer would not always do for one scan.
constexpr std::size_t kLeastBytes = 256 << 10;

// What is not used takes no memory, so the links and the runs may each have the whole.
std::size_t RunsIn(std::size_t bytes) {
  return std::min(std::max(bytes, kLeastBytes) / sizeof(RunBranches), RunId::kMostRuns);
}
std::size_t LinksIn(std::size_t bytes) {
  return std::min(std::max(bytes, kLeastBytes) / sizeof(Link), TableId::kMostLinks);
}

}  // namespace

RunCache::RunCache(const Config& config, BlockGraph& graph, std::size_t max_bytes)
    : graph_(graph),
      builder_(config, graph, RunsIn(max_bytes)),
      links_(LinksIn(max_bytes)),
      most_wide_links_(std::min(kMostWideLinks, links_.size() / 6)),
      links_used_(kFirstLink) {}

TableId RunCache::TableOf(BlockId block) {
  if (block >= tables_.size()) tables_.Resize(std::bit_ceil(std::size_t{block} + 1));
  if (tables_[block] != TableId{}) return tables_[block];
  return full() ? kNoTable : NewTable(block, kFirstWidth);
}

TableId RunCache::AddTarget(std::uint32_t space, std::uint64_t address) {
  const TableId table = TableOf(graph_.At(space, address));
  targets_[SlotOf(address)] = {address, space, table};
  return table;
}

void RunCache::Add(const CodeSpace& space, TableId table, std::uint64_t outcomes) {
  const auto run = builder_.Build(space, BlockOf(table), outcomes, table.width());
  if (!run) return;
  Link link{.next = run->next != 0 ? TableOf(run->next) : TableId{},
            .return_site = run->return_site != 0 ? TableOf(run->return_site) : kNoTable,
            .run = run->id,
            .outcomes = static_cast<std::uint8_t>(run->outcomes),
            .depth_change = static_cast<std::int8_t>(run->return_site != 0 ? 1 : 0),
            .tips = static_cast<std::uint8_t>(run->takes_tip ? 1 : 0),
            .source = run->takes_tip ? Link::kTip : Link::kLink};
  if (full()) return;
  if (run->pops) {
    link.depth_change = -1;
    link.source = Link::kStack;
    if ((outcomes << (run->outcomes - 1)) >> 63 == 0) link.run.bits = -link.run.bits;
  }

  // It also serves for all that differ only in outcomes that it did not use.
  const unsigned unused = table.width() - run->outcomes;
  const std::size_t first = (table.IndexOf(outcomes) - table.first()) >> unused << unused;
  std::fill_n(&links_[table.first() + first], std::size_t{1} << unused, link);
}

void RunCache::Sample(TableId table, Link& link) {
  ++samples_;
  if (link.run.bits <= 0) return;
  if (link.depth_change > 0) link.return_site = HeaderOf(link.return_site).latest;
  if (link.source != Link::kLink) return;
  link.next = HeaderOf(link.next).latest;

  if (link.outcomes < table.width() || table.width() == TableId::kMaxWidth) return;
  Header header = HeaderOf(table);
  if (header.latest != table || wide_links_ >= most_wide_links_ || full()) return;
  if (header.samples == 0 || samples_ - header.warm_since > kRecentSamples) {
    header.warm_since = samples_;
    header.samples = 0;
  }
  if (++header.samples == kHotSamples) header.latest = Widen(table);
  Store(&links_[table.first() - 1], header);
}

TableId RunCache::Widen(TableId table) {
  const BlockId block = BlockOf(table);
  const TableId wider = NewTable(block, WiderThan(table.width()));
  wide_links_ += 1U << wider.width();
  Target& target = targets_[SlotOf(graph_.AddressOf(block))];
  if (target.table == table) target.table = wider;
  return wider;
}

bool RunCache::full() const {
  return (links_used_ + kSpareLinks) * sizeof(Link) + builder_.bytes() > links_.bytes() ||
         builder_.full() || (wide_links_ >= most_wide_links_ && samples_ >= kSamplesPerStart);
}

void RunCache::Clear() {
  builder_.Clear();
  std::fill_n(links_.begin(), links_used_, Link{});
  std::fill(tables_.begin(), tables_.end(), TableId{});
  targets_ = {};
  links_used_ = kFirstLink;
  wide_links_ = samples_ = 0;
}

TableId RunCache::NewTable(BlockId block, unsigned width) {
  const TableId table = TableId::At(links_used_ + 1, width);
  Store(&links_[links_used_], Header{.block = block, .latest = table});
  links_used_ += 1 + (1U << width);
  return tables_[block] = table;
}

}  // namespace auxreel::pt
