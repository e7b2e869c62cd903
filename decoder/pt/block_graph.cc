#include "decoder/pt/block_graph.h"

#include <algorithm>
#include <bit>
#include <new>

#include "base/hash.h"

namespace auxreel {

CodeSpace BlockGraph::SpaceOf(std::int32_t pid, const CodeVersion& version, ExecMode mode) {
  const auto next_id = static_cast<std::uint32_t>(spaces_.size() + 1);
  return {.id = spaces_.try_emplace({version.id, mode}, next_id).first->second,
          .pid = pid,
          .as_of = LastMomentOf(version),
          .mode = mode};
}

BlockId BlockGraph::At(std::uint32_t space, std::uint64_t address) {
  if (count_ == blocks_.size()) Grow();
  const auto [entry, tag] = Find(space, address);
  if (*entry == 0) {
    blocks_[count_] = {.address = address, .space = space};
    *entry = tag | count_++;
  }
  return *entry & kMostBlocks;
}

// Neighbours in the code are neighbours in the index, so most of a function shares a cache line.
BlockGraph::Place BlockGraph::Find(std::uint32_t space, std::uint64_t address) const {
  const std::uint64_t hash = Scatter((address >> 8) + (std::uint64_t{space} << 40));
  const auto tag = static_cast<IndexEntry>(((hash >> 20) + address) << 26);
  std::size_t slot = (hash >> (std::countl_zero(index_.size()) + 1)) + (address & 0xff) / 8;
  for (;; ++slot) {
    IndexEntry& entry = index_[slot & (index_.size() - 1)];
    const BlockId id = entry ^ tag;
    if (entry == 0 ||
        (id <= kMostBlocks && blocks_[id].address == address && blocks_[id].space == space)) {
      return {&entry, tag};
    }
  }
}

void BlockGraph::Grow() {
  if (count_ > kMostBlocks) throw std::bad_alloc();
  blocks_.Resize(blocks_.size() * 4);
  pages_ = LargeArray<Page>(std::clamp<std::size_t>(blocks_.size() / 256, 64, 1024));
  index_ = LargeArray<IndexEntry>(blocks_.size() * 2);
  for (BlockId id = 1; id < count_; ++id) {
    const auto [entry, tag] = Find(blocks_[id].space, blocks_[id].address);
    *entry = tag | id;
  }
}

BlockId BlockGraph::Link(BlockId id, std::uint64_t address, bool falls_through) {
  const BlockId successor = At(blocks_[id].space, address);
  return blocks_[id].successors[falls_through ? 1 : 0] = successor;
}

const BlockGraph::Page& BlockGraph::PageOf(const CodeSpace& space, std::uint64_t address) {
  Page& page = pages_[address / Page::kSize & (pages_.size() - 1)];
  address -= address % Page::kSize;
  if (page.address != address || page.space != space.id) {
    const ByteSpan code = tasks_.CodeAt(space.pid, address, space.as_of);
    page.address = address;
    page.space = space.id;
    page.size = static_cast<std::uint32_t>(std::min(code.size(), page.bytes.size()));
    std::copy_n(code.begin(), page.size, page.bytes.begin());
  }
  return page;
}

BlockShape BlockGraph::ShapeAt(const CodeSpace& space, std::uint64_t address, unsigned limit) {
  // With this much to spare, the copy's end has not cut the block or what follows it.
  constexpr std::size_t kMargin = 32;
  const Page& page = PageOf(space, address);
  const std::size_t offset = std::min<std::size_t>(address - page.address, page.size);
  const ByteSpan copy = ByteSpan(page.bytes).subspan(offset, page.size - offset);
  const BlockShape shape = Disassemble(copy, space.mode, limit);
  if (shape.last_offset + kMargin <= copy.size()) return shape;
  return Disassemble(tasks_.CodeAt(space.pid, address, space.as_of), space.mode, limit);
}

bool BlockGraph::InOneFunction(const CodeSpace& space, std::uint64_t from, std::uint64_t to) {
  if (!function_extent_) return false;
  KnownFunction& known = functions_[(from >> 10) % functions_.size()];
  if (known.space != space.id || !known.extent.Holds(from)) {
    const auto mapping = tasks_.MappingAt(space.pid, from, space.as_of);
    known = {mapping ? function_extent_(*mapping, from) : AddressRange{}, space.id};
  }
  return known.extent.Holds(to);
}

std::size_t BlockGraph::bytes() const {
  constexpr std::size_t kBytesPerSpace = 64;
  return count_ * sizeof(Block) + count_ * 2 * sizeof(IndexEntry) + spaces_.size() * kBytesPerSpace;
}

void BlockGraph::Clear() {
  spaces_.clear();
  count_ = 1;
  std::fill(index_.begin(), index_.end(), 0);
  for (Page& page : pages_) page.space = 0;
  functions_ = {};
}

}  // namespace auxreel
