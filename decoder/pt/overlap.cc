#include "decoder/pt/overlap.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "decoder/pt/packet.h"

namespace auxreel::pt {
namespace {

constexpr std::size_t kMaxPadding = 7;

struct Psb {
  std::size_t offset = 0;
  std::optional<std::uint64_t> tsc;
  bool whole = false;
};

std::vector<Psb> ListPsbs(ByteSpan bytes) {
  std::vector<Psb> psbs;
  for (std::size_t from = 0; const auto found = FindPsb(bytes.subspan(from));) {
    Psb& psb = psbs.emplace_back(from + *found);
    from = psb.offset + kPsbSize;
    PacketParser parser;
    for (ByteSpan rest = bytes.subspan(from); !psb.whole;) {
      const Packet packet = parser.Take(rest);
      if (packet.type == PacketType::kTsc) psb.tsc = packet.payload;
      psb.whole = packet.type == PacketType::kPsbEnd;
      if (packet.size == 0 || packet.type == PacketType::kBad || packet.type == PacketType::kPsb) {
        break;
      }
    }
  }
  return psbs;
}

// Whether 56-bit counter `a` is before `b`, if they are less than half a lap apart.
bool IsBefore(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::int64_t>((a - b) << 8) < 0;
}

}  // namespace

OverlapFinder::Fresh OverlapFinder::Add(ByteSpan copy) {
  for (std::size_t i = 0; i < kMaxPadding && !copy.empty() && copy.back() == std::byte{0}; ++i) {
    copy = copy.first(copy.size() - 1);
  }
  const std::vector<Psb> psbs = ListPsbs(copy);
  if (psbs.empty()) {
    const bool blank = std::ranges::count(copy, std::byte{0}) == std::ssize(copy);
    if (!blank) tail_.clear();
    return {.end = blank ? 0 : copy.size()};
  }
  Fresh fresh{.begin = copy.size(), .end = copy.size()};
  const std::vector<Psb> old = ListPsbs(tail_);
  for (const Psb& psb : psbs) {
    const ByteSpan from_here = copy.subspan(psb.offset);
    if (!old.empty() && old[0].tsc && psb.tsc && IsBefore(*old[0].tsc, *psb.tsc)) {
      fresh.begin = psb.offset;
      break;
    }
    if (!old.empty() && AsText(from_here).starts_with(AsText(tail_))) {
      fresh.begin = psb.offset + tail_.size();
      fresh.continues = true;
      break;
    }
  }
  const bool has_times = !old.empty() && old[0].tsc && psbs[0].tsc;
  if (!fresh.continues && !has_times) fresh.begin = psbs[0].offset;
  if (fresh.begin == fresh.end) return fresh;

  const auto last = std::find_if(psbs.rbegin(), psbs.rend(), [](const Psb& p) { return p.whole; });
  const ByteSpan tail = copy.subspan(last != psbs.rend() ? last->offset : psbs.back().offset);
  tail_.assign(tail.begin(), tail.end());
  return fresh;
}

}  // namespace auxreel::pt
