#include "decoder/code/block_graph.h"

namespace auxreel {

CodeSpace BlockGraph::SpaceOf(std::int32_t pid, const CodeVersion& version, ExecMode mode) {
  const auto next_id = static_cast<std::uint32_t>(spaces_.size() + 1);
  return {.id = spaces_.try_emplace({version.id, mode}, next_id).first->second,
          .pid = pid,
          .as_of = LastMomentOf(version),
          .mode = mode};
}

BlockId BlockGraph::At(std::uint32_t space, std::uint64_t address) {
  const Location location{address, space};
  if (const IndexEntry& entry = index_.Find(location); !entry.empty()) return entry.id;
  if (count_ == blocks_.size()) blocks_.Resize(blocks_.size() * 2);
  blocks_[count_] = {.address = address, .space = space};
  index_.Add({location, count_});
  return count_++;
}

BlockId BlockGraph::Link(BlockId id, std::uint64_t address, bool falls_through) {
  const BlockId successor = At(blocks_[id].space, address);
  return blocks_[id].successors[falls_through ? 1 : 0] = successor;
}

unsigned BlockGraph::LengthAt(const CodeSpace& space, std::uint64_t address) const {
  const CodeBytes code = tasks_.CodeAt(space.pid, address, space.as_of);
  return auxreel::Disassemble(code.bytes, space.mode, 1).first_length;
}

void BlockGraph::Disassemble(const CodeSpace& space, Block& block) {
  // The kernel, one process, and the same before its exec.
  constexpr std::size_t kSpacesOfOneProgram = 4;
  const CodeBytes code = tasks_.CodeAt(space.pid, block.address, space.as_of);
  const bool share = several_workers_ || spaces_.size() > kSpacesOfOneProgram;
  block.shape =
      share ? shared_.Get(code, space.mode) : auxreel::Disassemble(code.bytes, space.mode);
}

std::size_t BlockGraph::bytes() const {
  constexpr std::size_t kBytesPerSpace = 64;
  return count_ * sizeof(Block) + index_.bytes() + spaces_.size() * kBytesPerSpace;
}

void BlockGraph::Clear() {
  spaces_.clear();
  count_ = 1;
  index_ = {};
}

}  // namespace auxreel
