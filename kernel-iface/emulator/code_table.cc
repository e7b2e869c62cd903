#include "kernel-iface/emulator/code_table.h"

#include <algorithm>
#include <utility>

#include "proto/event/events.h"

namespace auxreel::emulator {
namespace {

constexpr std::uint64_t kLongestBlock = kMaxBlockInstructions * kLongestInstruction;
constexpr std::uint64_t kMaxPokedSize = std::uint64_t{512} << 20;

}  // namespace

bool CodeTable::Define(const BlockMessage& message, ByteSpan code) {
  const auto block = Block::Parse(message, code);
  // Numbers are given out in order, so one message cannot make the table large.
  if (!block || message.number > blocks_.size() || message.number >= kBlockNumbers) return false;
  if (message.number == blocks_.size()) blocks_.emplace_back();

  Block& entry = blocks_[message.number];
  if (const auto old = poked_blocks_.find(entry.start);
      old != poked_blocks_.end() && old->second == message.number) {
    poked_blocks_.erase(old);
  }
  held_.erase(message.number);
  entry = *block;
  if (message.origin != kFileAsItIs || Compare(block->start, code) == News::kRewrite) {
    held_[message.number] = {*block, Bytes(code.begin(), code.end()), message.origin != kGenerated};
    entry.count = 0;
  }
  return true;
}

std::optional<CodeTable::Admitted> CodeTable::Admit(std::uint32_t number) {
  if (number >= blocks_.size() || poked_.size() * kChunkSize > kMaxPokedSize) return std::nullopt;
  auto node = held_.extract(number);
  if (!node) return Admitted{blocks_[number]};

  auto& [block, code, has_file] = node.mapped();
  News news = Compare(block.start, code);
  if (news == News::kRewrite) HoldOverlapping(block);
  if (news == News::kAddition && has_file) news = News::kRewrite;
  for (std::uint64_t at = block.start; at < block.end(); ++at) {
    Chunk& chunk = poked_[at / kChunkSize];
    chunk.bytes[at % kChunkSize] = code[at - block.start];
    chunk.known.set(at % kChunkSize);
  }
  poked_blocks_[block.start] = number;
  blocks_[number] = block;
  return Admitted{block, news, std::move(code)};
}

CodeTable::News CodeTable::Compare(std::uint64_t start, ByteSpan code) const {
  News news = News::kNone;
  auto chunk = poked_.end();
  for (std::uint64_t at = start; at < start + code.size(); ++at) {
    if (at == start || at % kChunkSize == 0) chunk = poked_.find(at / kChunkSize);
    if (chunk == poked_.end() || !chunk->second.known[at % kChunkSize]) {
      news = News::kAddition;
    } else if (chunk->second.bytes[at % kChunkSize] != code[at - start]) {
      return News::kRewrite;
    }
  }
  return news;
}

void CodeTable::HoldOverlapping(const Block& newer) {
  auto other = poked_blocks_.lower_bound(newer.start - std::min(newer.start, kLongestBlock));
  while (other != poked_blocks_.end() && other->first < newer.end()) {
    Block& block = blocks_[other->second];
    if (block.end() <= newer.start) {
      ++other;
      continue;
    }
    Held& held = held_[other->second] = {block};
    for (std::uint64_t at = block.start; at < block.end(); ++at) {
      held.code.push_back(poked_[at / kChunkSize].bytes[at % kChunkSize]);
    }
    block.count = 0;
    other = poked_blocks_.erase(other);
  }
}

}  // namespace auxreel::emulator
