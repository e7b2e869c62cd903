#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "decoder/pt/config.h"
#include "decoder/pt/packet.h"
#include "decoder/pt/run_cache.h"

namespace auxreel::pt {

struct Tip {
  TableId table;          // Of its address. This and `taken_at` are the follower's.
  std::int16_t position;  // How many outcomes come before the packet.
  std::int16_t taken_at;  // How many came before the branch. Fewer, if the TIP was deferred.
  std::uint64_t address;
};

// An MTC or a CYC.
struct Tick {
  std::uint16_t offset;
  std::uint16_t decided;  // How many decisions come before the packet.

  // These two are changed by deferred TIPs: see deferred_tips.h.
  std::uint16_t holds_after;
  std::uint16_t awaited_at;
};

// A sequence of the packets that make up nearly all of a trace (TNT, TIP, MTC, CYC, PIP and PAD),
// taken apart without a look at the code. An outcome and a TIP are each a decision, and the scan
// ends with a packet that has one.
//
//   bytes       3c         59 08   2d 16 10
//   packets     TNT        MTC     TIP
//   outcomes    1 1 1 0
//
// Then `tips` is {position 4, address 0x401016}, and `ticks` is {offset 1, decided 4}.
struct PacketScan {
  static constexpr std::size_t kBlockBytes = 56;              // With the longest payload, 64.
  static constexpr std::size_t kMaxBytes = 76 * kBlockBytes;  // Takes in a PSB period of 4 KiB.
  static constexpr std::size_t kMaxDecisions = 6 * (kMaxBytes + 8);

  // The 57 outcomes from this one on, from the highest bit. Those past the end mean nothing.
  static std::uint64_t OutcomesFrom(const std::uint8_t* bits, std::uint32_t index) {
    return __builtin_bswap64(Load<std::uint64_t>(bits + index / 8)) << index % 8;
  }
  [[nodiscard]] bool IsTaken(std::uint32_t index) const {
    return OutcomesFrom(bits.data(), index) >> 63 != 0;
  }

  // Where the last TNT or TIP before `offset` starts. There must be one.
  [[nodiscard]] std::size_t DecisionBefore(std::size_t offset) const;

  [[nodiscard]] std::uint32_t decisions() const { return outcomes + tip_count; }
  [[nodiscard]] std::span<const Tick> ticks() const { return {tick_room.data(), tick_count}; }

  const std::uint8_t* bytes = nullptr;
  std::size_t size = 0;
  std::size_t framed = 0;  // How far packets were found. Ticks are listed up to here.
  std::uint64_t ip = 0;    // In the same code space as all its TIPs.
  std::uint64_t last_ip_before = 0;
  std::uint64_t last_ip = 0;
  std::uint32_t outcomes = 0;
  std::uint32_t tip_count = 0;
  std::uint32_t tick_count = 0;
  bool may_have_cyc = false;

  // How many decisions still have the time from before the scan, and whether any tick's has moved.
  std::uint16_t start_holds_after = 0;
  bool ticks_moved = false;

  // These keep their memory from one scan to the next, so their sizes mean nothing.
  std::vector<std::uint8_t> bits;
  std::vector<std::uint8_t> starts;  // A bit for each byte that starts a TNT or a TIP.
  std::vector<Tip> tips;             // With room for one more.
  std::vector<std::uint16_t> tip_offsets;
  std::vector<Tick> tick_room;
};

// Makes room for `count` items, and gives back memory that is far more than that.
template <typename T>
void FitRoom(std::vector<T>& room, std::size_t count) {
  if (room.size() < count || room.size() > 16 * count + 1024) {
    room = std::vector<T>(count + count / 2);
  }
}

// Owned by one worker.
class PacketScanner {
 public:
  // Where a scan begins, and how far it may go.
  struct Range {
    ByteSpan bytes;
    std::uint64_t ip = 0;  // Or any address of the same code space.
    std::uint64_t last_ip = 0;
    std::size_t most_bytes = PacketScan::kMaxBytes;  // Roughly.
    std::uint32_t most_decisions = UINT32_MAX;
  };

  PacketScanner(const Config& config, bool has_avx2);

  // Also stops at another kind of packet, and at a TIP that leaves the code space or changes the
  // thread.
  void Scan(const Range& range, PacketScan& scan);

 private:
  static constexpr std::size_t kGroups = PacketScan::kMaxBytes / 8 + 2;

  void ListPackets(PacketScan& scan);
  void FindPackets(std::size_t size, PacketScan& scan);
  template <typename Ops, bool kAllKinds>
  void Frame(std::size_t size, PacketScan& scan);
  template <typename Ops, bool kLongTnts>
  void GatherOutcomes(PacketScan& scan);
  void ReadTips(PacketScan& scan);
  void ReadTicks(PacketScan& scan) const;
  [[nodiscard]] std::size_t BeforeLastTnt(const PacketScan& scan) const;
  void Cut(std::size_t end, std::uint32_t most_decisions, PacketScan& scan) const;

  // Up to and with the packet that starts there, unless that is a long TNT.
  [[nodiscard]] std::uint32_t DecisionsUpTo(std::size_t offset) const {
    return std::uint32_t{decided_before_[offset / 8]} + decided_within_[offset];
  }

  const Config& config_;
  const bool has_avx2_;
  const bool takes_cyc_;
  unsigned expects_eight_bytes_ = 0;  // For how many more scans. Few traces have such packets.
  std::uint64_t any_long_tnts_ = 0;

  // For each group of eight bytes, and each byte in its group. See Selection.
  std::array<std::uint64_t, kGroups> tnts_{};
  std::array<std::uint64_t, kGroups> masks_{};
  std::array<std::uint8_t, kGroups + 8> long_tnts_{};  // A bit for each byte that starts one.
  std::array<std::uint16_t, kGroups + 1> decided_before_{};
  std::array<std::uint8_t, 8 * kGroups> decided_within_{};

  // For each block, a bit for each byte that starts one.
  struct Starts {
    std::uint64_t tips;
    std::uint64_t ticks;
  };
  std::array<Starts, PacketScan::kMaxBytes / PacketScan::kBlockBytes> starts_{};

  std::array<std::uint16_t, PacketScan::kMaxBytes / 3 + 32> tip_offsets_{};
  std::array<std::uint16_t, PacketScan::kMaxBytes + 32> tick_offsets_{};
};

inline Outcomes OutcomesOfLongTnt(std::uint64_t packet) {
  return Outcomes::FromMarked(std::max<std::uint64_t>(packet >> 16, 1));
}
inline Outcomes LongTntAt(const std::uint8_t* packet) {
  return OutcomesOfLongTnt(Load<std::uint64_t>(packet));
}

}  // namespace auxreel::pt
