#include "decoder/trace/generated_code.h"

#include <algorithm>

namespace auxreel {

bool GeneratedCode::Write(const TextPokeRecord& poke, PerfTime time, bool over_file) {
  bool replaces = false;
  std::uint64_t address = poke.address;
  for (ByteSpan rest = poke.new_bytes; !rest.empty();) {
    const std::size_t size = std::min(rest.size(), kChunkSize - address % kChunkSize);
    replaces |= WriteInChunk(address, rest.first(size), time, over_file);
    address += size;
    rest = rest.subspan(size);
  }
  return replaces;
}

bool GeneratedCode::WriteInChunk(std::uint64_t address, ByteSpan bytes, PerfTime time,
                                 bool over_file) {
  History<Chunk>& history = chunks_[address / kChunkSize];
  if (history.empty()) history.Set({}, {});
  Chunk chunk = history.latest();
  bool replaces = false;
  std::size_t at = address % kChunkSize;
  for (const std::byte byte : bytes) {
    replaces |= chunk.known[at] ? chunk.bytes[at] != byte : over_file;
    chunk.bytes[at] = byte;
    chunk.known.set(at++);
  }
  history.Set(replaces ? time : PerfTime{}, chunk);
  if (replaces) changes_.emplace_back(time, address / kChunkSize);
  return replaces;
}

ByteSpan GeneratedCode::At(std::uint64_t address, PerfTime time) const {
  const auto history = chunks_.find(address / kChunkSize);
  if (history == chunks_.end()) return {};
  const Chunk& chunk = *history->second.At(time);
  const std::size_t start = address % kChunkSize;
  std::size_t end = start;
  while (end < kChunkSize && chunk.known[end]) ++end;
  return ByteSpan(chunk.bytes).subspan(start, end - start);
}

std::size_t GeneratedCode::SizeBefore(std::uint64_t address, std::size_t size,
                                      PerfTime time) const {
  for (auto entry = chunks_.lower_bound(address / kChunkSize); entry != chunks_.end(); ++entry) {
    const Chunk& chunk = *entry->second.At(time);
    const std::uint64_t start = entry->first * kChunkSize;
    for (std::uint64_t at = std::max(address, start) - start; at < kChunkSize; ++at) {
      if (chunk.known[at] || start + at - address >= size) {
        return std::min(size, start + at - address);
      }
    }
  }
  return size;
}

std::vector<TextPokeRecord> GeneratedCode::Pokes(PerfTime time) const {
  std::vector<TextPokeRecord> pokes;
  for (const auto& [index, history] : chunks_) {
    const Chunk& chunk = *history.At(time);
    for (std::uint64_t at = 0; at < kChunkSize; ++at) {
      if (!chunk.known[at] || (at > 0 && chunk.known[at - 1])) continue;
      const std::uint64_t address = index * kChunkSize + at;
      pokes.push_back({.address = address, .new_bytes = At(address, time)});
    }
  }
  return pokes;
}

void GeneratedCode::Forget(PerfTime before) {
  for (; !changes_.empty() && changes_.front().first <= before; changes_.pop_front()) {
    chunks_[changes_.front().second].Forget(before);
  }
}

}  // namespace auxreel
