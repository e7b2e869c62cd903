// The PT hardware of one thread: told of branches and of time, it writes the packets. Owned by a
// ThreadTracer.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "base/bytes.h"
#include "kernel-iface/emulator/block.h"
#include "kernel-iface/emulator/packet_encoder.h"

namespace auxreel::emulator {

class TraceUnit {
 public:
  explicit TraceUnit(std::uint64_t config);

  // Entering and leaving user space.
  void Enable(std::uint64_t ip, std::uint64_t tick);
  void Disable();
  void Interrupt(std::uint64_t ip);

  void Conditional(bool taken) {
    outcomes_ = outcomes_ << 1 | unsigned{taken};
    if (outcomes_ >= outcomes_limit_) WriteFullTnts();
  }
  void Indirect(std::uint64_t target);
  void Call(std::uint64_t return_address) {
    returns_[++top_ % returns_.size()] = return_address;
    depth_ = std::min(depth_ + 1, max_depth_);
  }
  void Return(std::uint64_t target);

  // Time passes while the thread runs.
  void RunUntil(std::uint64_t tick) {
    if (tick >= next_mtc_) WriteMtcsUntil(tick);
    now_ = tick;
  }

  // The instruction at `ip` is next: a place for a PSB.
  void Reached(std::uint64_t ip) {
    if (written() >= next_psb_) WritePsb(ip);
  }

  // Goes from `block` through the blocks that `words` name, for as long as only TNT and TIP are
  // due, and calls `on_leave` with each that it leaves and the address after it. Gives the count of
  // words, and always leaves the last.
  template <typename OnLeave>
  std::size_t RunQuietly(const Block*& block, std::span<const std::uint32_t> words,
                         std::span<const Block> blocks, OnLeave on_leave);

  [[nodiscard]] std::uint64_t now() const { return now_; }

  // The packets since the last call, and how many bytes all calls have given.
  Bytes TakePackets();
  [[nodiscard]] std::uint64_t taken() const { return taken_; }

  // The time that a decoder has reached with the packets so far.
  [[nodiscard]] std::uint64_t last_stamp() const { return tsc_ ? last_stamp_ : now_; }

 private:
  static constexpr std::size_t kReturnStackDepth = 64;
  static constexpr std::size_t kRoom = 32;  // For any packet, or for all that one branch writes.

  [[nodiscard]] std::uint64_t written() const { return taken_ + size_; }
  std::byte* Room();
  void Write(ByteSpan bytes);
  void Write(const pt_packet& packet) { Write(encoder_.Encode(packet)); }
  bool Pop(std::uint64_t target) {
    if (depth_ == 0 || returns_[top_ % returns_.size()] != target) return false;
    --top_;
    --depth_;
    return true;
  }
  void Address(pt_packet_type type, std::uint64_t ip);
  void WriteFullTnts();
  void FlushOutcomes();
  void WriteCycles();
  void WriteTsc();
  void WriteMtcsUntil(std::uint64_t tick);
  void WriteMode();
  void WritePsb(std::uint64_t ip);

  const bool tsc_;
  const std::size_t max_depth_;        // Of the return stack. Zero: no compression.
  const std::uint64_t mtc_ticks_;      // Zero: no MTC packets.
  const std::uint64_t cyc_threshold_;  // The fewest cycles that get a packet.
  const std::uint64_t psb_bytes_;

  // Without CYC, a full TNT has no time of its own, and several can wait for the next other packet.
  const std::uint64_t outcomes_limit_;

  Bytes buffer_;
  std::size_t size_ = 0;  // Of the packets in it.
  std::uint64_t taken_ = 0;
  PacketEncoder encoder_;
  std::uint64_t outcomes_ = PacketEncoder::kNoOutcomes;

  std::array<std::uint64_t, kReturnStackDepth> returns_{};  // A deeper call overwrites the oldest.
  std::size_t top_ = 0;
  std::size_t depth_ = 0;

  std::uint64_t now_ = 0;
  std::uint64_t last_stamp_ = 0;
  std::uint64_t last_cyc_ = 0;
  std::uint64_t next_mtc_ = UINT64_MAX;
  std::uint64_t next_psb_ = 0;
};

// Nearly all blocks go this way, so all that changes stays in registers, and no branch depends on
// which way a conditional jump went. For one that is taken, then a call and its return, `outcomes`
// goes 1 -> 11 -> 11 -> 111.
template <typename OnLeave>
[[gnu::noinline]] std::size_t TraceUnit::RunQuietly(const Block*& block,
                                                    std::span<const std::uint32_t> words,
                                                    std::span<const Block> blocks,
                                                    OnLeave on_leave) {
  using enum Block::Ending;
  const Block* from = block;
  std::uint64_t now = now_;
  std::uint64_t outcomes = outcomes_;
  const std::uint64_t nearly_full = outcomes_limit_ / 2;
  auto word = words.begin();
  for (; word != words.end() - 1; ++word) {
    const std::uint32_t number = __atomic_load_n(&*word, __ATOMIC_RELAXED);  // Just once.
    if (number >= blocks.size()) break;
    const Block& to = blocks[number];
    if (to.count == 0 || now + from->count >= next_mtc_ || outcomes >= nearly_full) break;

    const std::uint64_t distance = to.start - from->end();
    const auto displacement = static_cast<std::uint64_t>(std::int64_t{from->displacement});
    if (from->ending <= kConditional) [[likely]] {
      const std::uint64_t taken = distance != 0;
      if (distance != (displacement & -taken)) break;
      // Shifts the outcome in if the ending is kConditional, which is 1.
      outcomes += (outcomes + taken) & -static_cast<std::uint64_t>(from->ending);
    } else if (from->ending == kReturn) {
      if (!Pop(to.start)) break;
      outcomes += outcomes + 1;
    } else if (from->ending <= kCall) {
      if (distance != displacement) break;
      if (from->ending == kCall) Call(from->end());
    } else {
      if (from->ending > kIndirectCall || written() + kRoom >= next_psb_) break;
      if (from->ending == kIndirectCall) Call(from->end());
      now_ = now + from->count;
      outcomes_ = std::exchange(outcomes, PacketEncoder::kNoOutcomes);
      Indirect(to.start);
    }
    on_leave(*from, to.start);
    now += from->count;
    from = &to;
  }
  block = from;
  now_ = now;
  outcomes_ = outcomes;
  return static_cast<std::size_t>(word - words.begin());
}

}  // namespace auxreel::emulator
