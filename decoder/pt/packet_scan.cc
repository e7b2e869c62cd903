#include "decoder/pt/packet_scan.h"

#include <algorithm>
#include <cstring>

#include "base/avx2.h"
#include "decoder/pt/byte_vectors.h"
#include "decoder/pt/framing.h"

namespace auxreel::pt {
namespace {

constexpr std::size_t kLongestPayload = 8;

// Appends `base` plus the place of each bit. Up to four more are written, which spares most
// mispredicted loops.
std::uint16_t* ListBits(std::uint64_t bits, std::size_t base, std::uint16_t* out) {
  std::uint16_t* const end = out + std::popcount(bits);
  do {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i, bits &= bits - 1) {
      *out++ = static_cast<std::uint16_t>(base + static_cast<unsigned>(std::countr_zero(bits)));
    }
  } while (out < end);
  return end;
}

}  // namespace

void PacketScan::Scan(const State& state, const Input& input, std::size_t most) {
  start_ = reinterpret_cast<const std::uint8_t*>(input.bytes.data());
  const std::size_t whole = input.bytes.size() - std::min(input.bytes.size(), kLongestPayload);
  const std::size_t size = std::min({whole, AlignUp(most, kBlockBytes), kMaxBytes});
  if (has_avx2_) {
    WithAvx2([this, size] { Frame<Avx2Bytes>(size); });
    WithAvx2([this] { GatherDecisions<Avx2Bytes>(); });
  } else {
    Frame<PortableBytes>(size);
    GatherDecisions<PortableBytes>();
  }
  Cut(WithAvx2If(has_avx2_, [&] { return ReadTips(state.position); }));
}

// Packets may start in the first `size` bytes.
template <typename Ops>
void PacketScan::Frame(std::size_t size) {
  std::uint16_t* tips = tip_offsets_.data();
  std::uint16_t* ticks = tick_offsets_.data();
  masks_[0] = decided_within_[0] = 0;
  std::size_t offset = 0;
  for (std::uint64_t inherited = 0; offset < size;) {
    const std::uint8_t* block = start_ + offset;
    std::array<std::uint8_t, kBlockBytes + kLongestPayload> last;
    std::uint64_t ends = std::uint64_t{1} << kBlockBytes;
    if (size - offset < kBlockBytes) [[unlikely]] {
      last = {};
      std::memcpy(last.data(), block, size - offset + kLongestPayload);
      block = last.data();
      ends = std::uint64_t{1} << (size - offset);
    }
    const Framing framing = Framing::Of(Ops::Classify(block), inherited);
    ends |= framing.others;
    const std::uint64_t known = (ends & -ends) - 1;
    Ops::Select(block, framing.tnts & known, framing.tips & known,
                {&tnts_[offset / 8], &masks_[offset / 8], &decided_within_[offset]});
    tips = ListBits(framing.tips & known, offset, tips);
    ticks = ListBits(framing.ticks & known, offset, ticks);
    const auto count = static_cast<std::size_t>(std::countr_zero(ends));
    offset += count;
    if (count < kBlockBytes) break;
    inherited = framing.payloads >> kBlockBytes;
  }
  bytes_ = framed_ = offset;
  tip_count_ = static_cast<std::size_t>(tips - tip_offsets_.data());
  tick_count_ = static_cast<std::size_t>(ticks - tick_offsets_.data());
}

template <typename Ops>
void PacketScan::GatherDecisions() {
  const std::size_t groups = bytes_ / 8 + 1;
  std::uint64_t recent = 0;  // The latest decision is the lowest bit.
  std::size_t decided = 0;
#pragma GCC unroll 4
  for (std::size_t group = 0; group < groups; ++group) {
    const std::uint64_t mask = masks_[group];
    decided_before_[group] = static_cast<std::uint16_t>(decided);
    const auto count = static_cast<std::size_t>(std::popcount(mask));
    recent = recent << count | Ops::Gather(tnts_[group], mask);
    const std::size_t unwritten = decided % 8 + count;
    Store(&bits_[decided / 8], __builtin_bswap64(recent << (-unwritten & 63)));
    decided += count;
  }
}

// Returns the decisions before a TIP that is the walker's business, or all.
std::uint32_t PacketScan::ReadTips(const Position& position) {
  const std::uint8_t* const start = start_;
  const std::uint64_t ip = position.ip;
  std::uint64_t last_ip = position.last_ip;
  for (std::size_t i = 0, count = tip_count_; i < count; ++i) {
    const std::size_t offset = tip_offsets_[i];
    last_ip = ExpandIp(start[offset] >> 5, Load<std::uint64_t>(start + offset + 1), last_ip);
    if (!config_.KeepsContext(ip, last_ip)) [[unlikely]] {
      tip_count_ = i;
      while (tick_count_ > 0 && tick_offsets_[tick_count_ - 1] > offset) --tick_count_;
      bytes_ = framed_ = offset;
      return DecisionsBefore(offset);
    }
    tips_[i].address = last_ip;
    tips_[i].decided = DecisionsBefore(offset) + 1;
  }
  return DecisionsBefore(bytes_);
}

void PacketScan::Cut(std::uint32_t decisions) {
  // Nearly always, the cut is at the end.
  std::size_t end = std::min(bytes_, framed_);
  while (end >= 8 && DecisionsBefore(end - 8) > decisions) end -= 8;
  while (DecisionsBefore(end) > decisions) --end;
  decisions_ = DecisionsBefore(end);
  while (end > 0 && DecisionsBefore(end - 1) == decisions_) --end;
  bytes_ = end == 0 || IsShortTnt(start_[end - 1]) ? end : end + kIpSize[start_[end - 1] >> 5];
  while (tip_count_ > 0 && tips_[tip_count_ - 1].decided > decisions_) --tip_count_;
  tips_[tip_count_] = {.decided = UINT32_MAX};
}

}  // namespace auxreel::pt
