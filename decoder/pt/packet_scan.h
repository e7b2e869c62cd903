#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/bytes.h"
#include "decoder/pt/config.h"
#include "decoder/pt/state.h"
#include "decoder/pt/walker.h"

namespace auxreel::pt {

// A sequence of the packets that make up nearly all of a trace (short TNT, TIP, MTC, CYC and PAD),
// taken apart without a look at the code. What steers the code becomes one string of decisions: a
// bit for each outcome, and a zero for each TIP. It ends with a packet that has a decision.
//
//   bytes       3c         59 08   2d 16 10
//   packets     TNT        MTC     TIP
//   decisions   1 1 1 0            0
//
// Then tips() is {0x401016, decided 5}, and ticks() is {1}, with DecisionsBefore(1) == 4.
class PacketScan {
 public:
  static constexpr std::size_t kBlockBytes = 56;              // With the longest payload, 64.
  static constexpr std::size_t kMaxBytes = 76 * kBlockBytes;  // Takes in a PSB period of 4 KiB.
  static constexpr std::size_t kMaxDecisions = 6 * kMaxBytes;

  struct Tip {
    std::uint64_t address;
    std::uint32_t decided;  // How many decisions there are, with this one.
  };

  PacketScan(const Config& config, bool has_avx2) : config_(config), has_avx2_(has_avx2) {}

  // Reads about `most` bytes, or up to another kind of packet, or up to a TIP that leaves the code
  // space or changes the thread.
  void Scan(const State& state, const Input& input, std::size_t most);

  // Keeps the whole packets among the first `decisions`.
  void Cut(std::uint32_t decisions);

  [[nodiscard]] std::uint32_t decisions() const { return decisions_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  // Where the scan ended, which may be past packets that have no decisions.
  [[nodiscard]] std::size_t framed() const { return framed_; }

  // The 57 decisions from this one on, from the highest bit. Those past the end mean nothing.
  [[nodiscard]] std::uint64_t DecisionsFrom(std::uint32_t index) const {
    return __builtin_bswap64(Load<std::uint64_t>(&bits_[index / 8])) << index % 8;
  }

  // One that is never reached follows them.
  [[nodiscard]] std::span<const Tip> tips() const { return {tips_.data(), tip_count_}; }

  // The offsets of the MTCs and CYCs, up to framed().
  [[nodiscard]] std::span<const std::uint16_t> ticks() const {
    return {tick_offsets_.data(), tick_count_};
  }
  [[nodiscard]] std::uint32_t DecisionsBefore(std::size_t offset) const {
    return std::uint32_t{decided_before_[offset / 8]} + decided_within_[offset];
  }

 private:
  template <typename Ops>
  void Frame(std::size_t size);
  template <typename Ops>
  void GatherDecisions();
  std::uint32_t ReadTips(const Position& position);

  const Config& config_;
  const bool has_avx2_;
  const std::uint8_t* start_ = nullptr;
  std::size_t framed_ = 0;
  std::size_t bytes_ = 0;
  std::uint32_t decisions_ = 0;
  std::array<std::uint8_t, kMaxDecisions / 8 + 16> bits_{};

  // For each group of eight bytes, and each byte in its group. See Selection.
  std::array<std::uint64_t, kMaxBytes / 8 + 1> tnts_{};
  std::array<std::uint64_t, kMaxBytes / 8 + 1> masks_{};
  std::array<std::uint16_t, kMaxBytes / 8 + 1> decided_before_{};
  std::array<std::uint8_t, kMaxBytes + 8> decided_within_{};

  std::array<std::uint16_t, kMaxBytes / 3 + 8> tip_offsets_{};
  std::array<Tip, kMaxBytes / 3 + 2> tips_{};
  std::size_t tip_count_ = 0;

  std::array<std::uint16_t, kMaxBytes + 8> tick_offsets_{};
  std::size_t tick_count_ = 0;
};

}  // namespace auxreel::pt
