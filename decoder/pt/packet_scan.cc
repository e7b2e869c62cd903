#include "decoder/pt/packet_scan.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/avx2.h"
#include "decoder/pt/byte_vectors.h"
#include "decoder/pt/framing.h"
#include "decoder/pt/in_groups.h"

namespace auxreel::pt {
namespace {

constexpr std::size_t kLongestPayload = 8;
constexpr std::size_t kLongTntSize = 8;
constexpr std::size_t kBlockBytes = PacketScan::kBlockBytes;

// Lists the offset of each bit in each block. Up to `kAtOnce` more are written, which spares most
// mispredicted loops.
template <int kAtOnce, typename BitsOf>
void ListBits(std::size_t blocks, BitsOf bits_of, std::uint16_t* out) {
  unsigned base = 0;
  InGroups<2>(blocks, bits_of, [&](std::uint64_t bits) {
    std::uint16_t* const end = out + std::popcount(bits);
    do {
#pragma GCC unroll 14
      for (int i = 0; i < kAtOnce; ++i, bits &= bits - 1) {
        *out++ = static_cast<std::uint16_t>(base + static_cast<unsigned>(std::countr_zero(bits)));
      }
    } while (out < end);
    out = end;
    base += kBlockBytes;
  });
}

template <typename Ops, bool kAllKinds>
Classes ClassesOf(const std::uint8_t* block, bool takes_cyc) {
  using namespace byte_class;  // NOLINT(google-build-using-namespace)
  Classes classes = Ops::Classify(block);
  auto& in = classes.in;
  // Addresses are full of bytes that look like a CYC, and each costs a round of framing.
  if (!kAllKinds || !takes_cyc) in[kShortCyc] = in[kLongCyc] = 0;
  if (kAllKinds) {
    const std::uint64_t extended = in[kTiny] & ~classes.zeros;
    classes.long_tnts = extended & Ops::Find(block, kLongTntOpcode) >> 1;
    // A PIP changes nothing for us, unless its lowest bit says that a virtual machine runs.
    classes.pips = extended & Ops::Find(block, kPipOpcode) >> 1 & in[kEven] >> 2;
  }
  return classes;
}

bool HasEightBytes(const std::uint8_t* packet) {
  return packet[0] == kExtendedOpcode && (packet[1] == kLongTntOpcode || packet[1] == kPipOpcode);
}

bool IsTnt(std::uint8_t first_byte) { return first_byte % 2 == 0; }

// Appends outcomes to a string of bits.
class BitWriter {
 public:
  explicit BitWriter(std::uint8_t* bits) : bits_(bits) {}

  // Up to 56, with the oldest highest.
  void Append(std::uint64_t outcomes, std::size_t count) {
    recent_ = recent_ << count | outcomes;
    const std::size_t unwritten = written_ % 8 + count;
    Store(bits_ + written_ / 8, __builtin_bswap64(recent_ << (-unwritten & 63)));
    written_ += count;
  }

 private:
  std::uint8_t* const bits_;
  std::uint64_t recent_ = 0;  // The latest is the lowest bit.
  std::size_t written_ = 0;
};

}  // namespace

std::size_t PacketScan::DecisionBefore(std::size_t offset) const {
  for (std::size_t word = (offset - 1) / 64, wanted = offset - 64 * word;; --word, wanted = 64) {
    const std::uint64_t before = Load<std::uint64_t>(&starts[8 * word]) << (64 - wanted);
    if (before != 0)
      return 64 * word + wanted - 1 - static_cast<unsigned>(std::countl_zero(before));
  }
}

// Counting cycles goes by whether there has been a CYC, so one must not come as a surprise.
PacketScanner::PacketScanner(const Config& config, bool has_avx2)
    : config_(config),
      has_avx2_(has_avx2),
      takes_cyc_(config.has_cyc || (config.bare && !config.count_cycles)) {}

void PacketScanner::Scan(const Range& range, PacketScan& scan) {
  const std::size_t whole = range.bytes.size() - std::min(range.bytes.size(), kLongestPayload);
  const std::size_t size =
      std::min(whole, AlignUp(std::min(range.most_bytes, PacketScan::kMaxBytes), kBlockBytes));
  scan.bytes = reinterpret_cast<const std::uint8_t*>(range.bytes.data());
  scan.may_have_cyc = takes_cyc_;
  scan.ip = range.ip;
  scan.last_ip_before = range.last_ip;
  scan.start_holds_after = 0;
  scan.ticks_moved = false;
  scan.starts.resize(kGroups + 8);

  FindPackets(size, scan);
  if (expects_eight_bytes_ == 0 && scan.framed < size && HasEightBytes(scan.bytes + scan.framed)) {
    constexpr unsigned kScansToExpect = 1024;
    expects_eight_bytes_ = kScansToExpect;
    FindPackets(size, scan);
  }
  if (expects_eight_bytes_ != 0 && any_long_tnts_ == 0) --expects_eight_bytes_;

  FitRoom(scan.bits, scan.framed + 32);
  FitRoom(scan.tips, scan.tip_count + 1);
  FitRoom(scan.tip_offsets, scan.tip_count);
  FitRoom(scan.tick_room, scan.tick_count);
  if (!has_avx2_) {
    GatherOutcomes<PortableBytes, true>(scan);
  } else if (any_long_tnts_ != 0) {
    WithAvx2([&] { GatherOutcomes<Avx2Bytes, true>(scan); });
  } else {
    WithAvx2([&] { GatherOutcomes<Avx2Bytes, false>(scan); });
  }
  WithAvx2If(has_avx2_, [&] { ListPackets(scan); });
  WithAvx2If(has_avx2_, [&] { ReadTips(scan); });
  ReadTicks(scan);
  Cut(scan.framed == size ? BeforeLastTnt(scan) : scan.framed, range.most_decisions, scan);
}

void PacketScanner::FindPackets(std::size_t size, PacketScan& scan) {
  if (!has_avx2_) {
    Frame<PortableBytes, true>(size, scan);
  } else if (takes_cyc_ || expects_eight_bytes_ != 0) {
    WithAvx2([&] { Frame<Avx2Bytes, true>(size, scan); });
  } else {
    WithAvx2([&] { Frame<Avx2Bytes, false>(size, scan); });
  }
}

// Packets may start in the first `size` bytes.
template <typename Ops, bool kAllKinds>
void PacketScanner::Frame(std::size_t size, PacketScan& scan) {
  const std::uint8_t* const bytes = scan.bytes;
  std::uint8_t* const starts = scan.starts.data();
  const bool takes_cyc = takes_cyc_;
  Starts* found = starts_.data();
  int tips = 0;
  int ticks = 0;
  std::uint64_t any_long_tnts = 0;
  std::size_t offset = 0;
  for (std::uint64_t inherited = 0; offset < size;) {
    const std::uint8_t* block = bytes + offset;
    std::array<std::uint8_t, kBlockBytes + kLongestPayload> last;
    std::uint64_t ends = std::uint64_t{1} << kBlockBytes;
    if (size - offset < kBlockBytes) [[unlikely]] {
      last = {};
      std::memcpy(last.data(), block, size - offset + kLongestPayload);
      block = last.data();
      ends = std::uint64_t{1} << (size - offset);
    }
    const Framing framing = Framing::Of(ClassesOf<Ops, kAllKinds>(block, takes_cyc), inherited);
    ends |= framing.others;
    const std::uint64_t known = (ends & -ends) - 1;
    Ops::Select(block, framing.short_tnts & known, framing.tips & known,
                {&tnts_[offset / 8], &masks_[offset / 8], &decided_within_[offset]});
    Store(starts + offset / 8, (framing.short_tnts | framing.long_tnts | framing.tips) & known);
    if (kAllKinds) Store(&long_tnts_[offset / 8], framing.long_tnts & known);
    any_long_tnts |= framing.long_tnts & known;
    *found++ = {framing.tips & known, framing.ticks & known};
    tips += std::popcount(framing.tips & known);
    ticks += std::popcount(framing.ticks & known);
    if ((known >> (kBlockBytes - 1)) == 0) {
      offset += static_cast<std::size_t>(std::popcount(known));
      break;
    }
    offset += kBlockBytes;
    inherited = framing.payloads >> kBlockBytes;
  }
  any_long_tnts_ = any_long_tnts;
  scan.framed = offset;
  scan.tip_count = static_cast<std::uint32_t>(tips);
  scan.tick_count = static_cast<std::uint32_t>(ticks);
}

void PacketScanner::ListPackets(PacketScan& scan) {
  const std::size_t blocks = (scan.framed + kBlockBytes - 1) / kBlockBytes;
  const auto list = [&](std::uint64_t Starts::* kind, std::size_t count, std::uint16_t* out) {
    const auto load = [&](std::size_t block) { return starts_[block].*kind; };
    if (count > 7 * blocks) return ListBits<14>(blocks, load, out);
    if (count > 2 * blocks) return ListBits<8>(blocks, load, out);
    if (count > 0) ListBits<3>(blocks, load, out);
  };
  list(&Starts::tips, scan.tip_count, tip_offsets_.data());
  list(&Starts::ticks, scan.tick_count, tick_offsets_.data());
}

// A long TNT fills the rest of the group that it starts in, so its outcomes are that group's last.
template <typename Ops, bool kLongTnts>
void PacketScanner::GatherOutcomes(PacketScan& scan) {
  const std::uint8_t* const bytes = scan.bytes;
  const std::size_t groups = (scan.framed + 7) / 8;
  BitWriter writer(scan.bits.data());
  std::uint16_t* before = decided_before_.data();
  const std::uint8_t* within = &decided_within_[7];
  unsigned decided = 0;
  struct Group {
    std::uint64_t outcomes;
    int count;
    std::uint64_t long_tnt;
  };
  const auto load = [&](std::size_t at) {
    Group group{Ops::Gather(tnts_[at], masks_[at]), std::popcount(masks_[at]), 0};
    if constexpr (kLongTnts) {
      const unsigned start = long_tnts_[at];
      const auto packet = Load<std::uint64_t>(bytes + 8 * at + std::countr_zero(start | 0x100) % 8);
      group.long_tnt = packet & -std::uint64_t{start != 0};
    }
    return group;
  };
  InGroups<kLongTnts ? 3 : 4>(groups, load, [&](const Group& group) {
    *before++ = static_cast<std::uint16_t>(decided);
    decided += *std::exchange(within, within + 8);
    writer.Append(group.outcomes, static_cast<std::size_t>(group.count));
    if constexpr (kLongTnts) {
      const Outcomes outcomes = OutcomesOfLongTnt(group.long_tnt);
      writer.Append(outcomes.bits, outcomes.count);
      decided += outcomes.count;
    }
  });
  *before = static_cast<std::uint16_t>(decided);
}

// Ends the scan at a TIP that is the walker's business.
void PacketScanner::ReadTips(PacketScan& scan) {
  const std::uint64_t ip = scan.ip;
  const std::uint64_t switch_address = config_.switch_address;
  const std::uint8_t* const bytes = scan.bytes;
  Tip* const tips = scan.tips.data();
  std::uint64_t last_ip = scan.last_ip_before;
  std::copy_n(tip_offsets_.begin(), scan.tip_count, scan.tip_offsets.begin());
  for (std::uint32_t i = 0, count = scan.tip_count; i < count; ++i) {
    const std::size_t offset = tip_offsets_[i];
    last_ip = ExpandIp(bytes[offset] >> 5, Load<std::uint64_t>(bytes + offset + 1), last_ip);
    if (IsKernelAddress(ip ^ last_ip) || last_ip == switch_address) [[unlikely]] {
      scan.tip_count = i;
      scan.framed = offset;
      return;
    }
    tips[i].address = last_ip;
    tips[i].position = static_cast<std::int16_t>(DecisionsUpTo(offset) - i - 1);
  }
}

void PacketScanner::ReadTicks(PacketScan& scan) const {
  while (scan.tick_count > 0 && tick_offsets_[scan.tick_count - 1] > scan.framed) --scan.tick_count;
  Tick* const ticks = scan.tick_room.data();
  for (std::size_t i = 0, count = scan.tick_count; i < count; ++i) {
    const std::uint64_t offset = tick_offsets_[i];
    Store(ticks + i, offset + DecisionsUpTo(offset) * 0x1'0001'0000U);  // A Tick, at once.
  }
}

// The TIPs that were deferred behind the last TNT may lie past the end.
std::size_t PacketScanner::BeforeLastTnt(const PacketScan& scan) const {
  constexpr int kMostDeferredTips = 64;
  std::size_t offset = scan.framed;
  for (int tips = 0;
       tips < kMostDeferredTips && offset >= 16 && decided_before_[offset / 8 - 1] > 0; ++tips) {
    offset = scan.DecisionBefore(offset);
    if (IsTnt(scan.bytes[offset])) return decided_before_[offset / 8] > 0 ? offset : scan.framed;
  }
  return scan.framed;
}

// Keeps the whole packets that start before `end`, and are among the first decisions.
void PacketScanner::Cut(std::size_t end, std::uint32_t most_decisions, PacketScan& scan) const {
  while (end > 8 && decided_before_[(end - 1) / 8] > most_decisions) end = (end - 1) / 8 * 8;
  const auto has_decisions_before = [&](std::size_t offset) {
    const unsigned in_its_group = scan.starts[offset / 8] & ((1U << offset % 8) - 1);
    return decided_before_[offset / 8] > 0 || in_its_group != 0;
  };
  std::uint32_t decisions = 0;
  scan.size = 0;
  while (scan.size == 0 && has_decisions_before(end)) {
    end = scan.DecisionBefore(end);
    const std::uint8_t first = scan.bytes[end];
    const bool is_long = first == kExtendedOpcode;
    const std::uint32_t with_it = is_long ? decided_before_[end / 8 + 1] : DecisionsUpTo(end);
    // Time that is told after the last decision is not for this scan to take.
    if (with_it > most_decisions || (is_long && LongTntAt(scan.bytes + end).count == 0)) continue;
    decisions = with_it;
    scan.size = end + (is_long ? kLongTntSize : IsTnt(first) ? 1 : 1U + kIpSize[first >> 5]);
  }
  while (scan.tip_count > 0 && tip_offsets_[scan.tip_count - 1] >= scan.size) --scan.tip_count;
  scan.outcomes = decisions - scan.tip_count;
  scan.last_ip = scan.tip_count > 0 ? scan.tips[scan.tip_count - 1].address : scan.last_ip_before;
}

}  // namespace auxreel::pt
