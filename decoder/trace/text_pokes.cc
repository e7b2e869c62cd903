#include "decoder/trace/text_pokes.h"

#include <algorithm>
#include <ranges>

namespace auxreel {
namespace {

void Overlay(ByteSpan bytes, std::uint64_t bytes_address, std::span<std::byte> code,
             std::uint64_t code_address) {
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (const std::uint64_t at = bytes_address + i - code_address; at < code.size()) {
      code[at] = bytes[i];
    }
  }
}

}  // namespace

void TextPokes::Add(const TextPokeRecord& record, std::uint64_t image, PerfTime time) {
  pokes_.emplace(record.address, Poke{record.address, image, ++count_, time,
                                      Bytes(record.old_bytes.begin(), record.old_bytes.end()),
                                      Bytes(record.new_bytes.begin(), record.new_bytes.end())});
  recent_.emplace_back(time, record.address);
  longest_ = std::max({longest_, record.old_bytes.size(), record.new_bytes.size()});
}

void TextPokes::Remove(std::uint64_t start, std::uint64_t end, PerfTime time) {
  for (auto poke = pokes_.lower_bound(start); poke != pokes_.end() && poke->first < end;) {
    poke = poke->second.time <= time ? pokes_.erase(poke) : std::next(poke);
  }
}

void TextPokes::Forget(PerfTime before) {
  for (; !recent_.empty() && recent_.front().first <= before; recent_.pop_front()) {
    auto [poke, end] = pokes_.equal_range(recent_.front().second);
    while (poke != end) {
      const auto next = std::next(poke);
      if (next == end || next->second.time > before) break;
      if (next->second.new_bytes.size() >= poke->second.new_bytes.size()) pokes_.erase(poke);
      poke = next;
    }
  }
}

std::vector<const TextPokes::Poke*> TextPokes::Touching(std::uint64_t start, std::uint64_t end,
                                                        std::uint64_t image) const {
  std::vector<const Poke*> found;
  for (auto item = pokes_.lower_bound(start - std::min(start, longest_));
       item != pokes_.end() && item->first < end; ++item) {
    const Poke& poke = item->second;
    const std::size_t size = std::max(poke.old_bytes.size(), poke.new_bytes.size());
    if (poke.address + size > start && (image == 0 || poke.image == image)) found.push_back(&poke);
  }
  std::ranges::sort(found, {}, &Poke::order);
  return found;
}

void TextPokes::Patch(std::span<const Poke* const> pokes, PerfTime time, std::uint64_t address,
                      std::span<std::byte> code) {
  for (const Poke* poke : std::views::reverse(pokes)) {
    if (poke->time > time) Overlay(poke->old_bytes, poke->address, code, address);
  }
  for (const Poke* poke : pokes) {
    if (poke->time <= time) Overlay(poke->new_bytes, poke->address, code, address);
  }
}

}  // namespace auxreel
