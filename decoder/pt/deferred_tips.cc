#include "decoder/pt/deferred_tips.h"

#include <span>
#include <utility>

namespace auxreel::pt {
namespace {

struct LastTnt {
  std::size_t offset = 0;
  int first_outcome = 0;
};

// `earlier` are the ticks before the TIP, which is decision `before + 1`.
bool MoveTicks(std::span<Tick> earlier, const LastTnt& tnt, std::uint16_t before, bool is_early) {
  bool moved = false;
  for (auto tick = earlier.rbegin(); tick != earlier.rend() && tick->holds_after >= before;
       ++tick) {
    tick->holds_after = static_cast<std::uint16_t>(before + (is_early ? 1 : 0));
    if (tick->offset > tnt.offset && tick->awaited_at == 0) {
      tick->awaited_at = static_cast<std::uint16_t>(before + 1);
    }
    moved = true;
  }
  return moved;
}

bool HasDeferredTip(const PacketScan& scan) {
  int differences = 0;
#pragma GCC unroll 8
  for (const Tip& tip : std::span(scan.tips).first(scan.tip_count)) {
    differences |= tip.taken_at ^ tip.position;
  }
  return differences != 0;
}

}  // namespace

std::optional<std::uint32_t> PlaceDeferredTips(PacketScan& scan) {
  const std::span<Tick> ticks(scan.tick_room.data(), scan.tick_count);
  if (std::exchange(scan.ticks_moved, false)) {
    scan.start_holds_after = 0;
    for (Tick& tick : ticks) tick = {tick.offset, tick.decided, tick.decided, 0};
  }
  if (!HasDeferredTip(scan)) return std::nullopt;
  LastTnt tnt;
  std::size_t earlier = 0;
  const Tip* const tips = scan.tips.data();
  for (std::uint32_t i = 0, count = scan.tip_count; i < count; ++i) {
    const Tip& tip = tips[i];
    if (tip.taken_at == tip.position) continue;

    const std::size_t offset = scan.DecisionBefore(scan.tip_offsets[i]);
    if (const std::uint8_t first = scan.bytes[offset]; first % 2 == 0) {
      const Outcomes outcomes =
          IsShortTnt(first) ? Outcomes::FromShortTnt(first) : LongTntAt(scan.bytes + offset);
      tnt = {offset, tip.position - static_cast<int>(outcomes.count)};
    }
    const auto before = static_cast<std::uint16_t>(static_cast<std::uint32_t>(tip.taken_at) + i);
    if (tip.taken_at < tnt.first_outcome) return before;

    const bool is_early = tip.taken_at == tnt.first_outcome;
    if (is_early && scan.start_holds_after == before) {
      ++scan.start_holds_after;
      scan.ticks_moved = true;
    }
    while (earlier < ticks.size() && ticks[earlier].offset < scan.tip_offsets[i]) ++earlier;
    scan.ticks_moved |= MoveTicks(ticks.first(earlier), tnt, before, is_early);
  }
  return std::nullopt;
}

}  // namespace auxreel::pt
