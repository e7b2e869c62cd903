// The packet formats (SDM, "Packet Definitions"). In this folder, "SDM" is Intel's Software
// Developer's Manual, volume 3, chapter "Intel Processor Trace", cited by section title.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace auxreel::pt {

enum class PacketType : std::uint8_t {
  kIncomplete,  // The bytes end inside it.
  kBad,         // One byte that starts no packet.
  kPad,
  kTnt,
  kTip,
  kTipEnable,
  kTipDisable,
  kFup,
  kCyc,
  kTsc,
  kMtc,
  kTma,
  kCbr,
  kModeExec,
  kModeTsx,
  kPsb,
  kPsbEnd,
  kOverflow,
  kTraceStop,
  kPip,
  kVmcs,
  kMnt,
  kPtw,
  kExstop,
  kMwait,
  kPwre,
  kPwrx,
  kBlockBegin,
  kBlockItem,
  kBlockEnd,
  kCfe,
  kEvd,
  kTrig,
};

struct Packet {
  PacketType type = PacketType::kIncomplete;
  std::uint8_t size = 0;
  bool announces_fup = false;  // A FUP follows that only says where this happened.

  // TNT: the number of outcomes. With an IP: its form, 0 for none. TMA: the fast count.
  // BBP: the size of its items. BIP: the item's id. CFE and EVD: the type.
  std::uint16_t detail = 0;

  // TNT: the outcomes, with the oldest highest. With an IP: as many low bits as were sent.
  std::uint64_t payload = 0;
};

inline constexpr std::size_t kPsbSize = 16;

// Whether a PIP says that a virtual machine runs: its NR bit.
constexpr bool IsNonRoot(const Packet& pip) { return (pip.payload & 1) != 0; }

// Parses packets in sequence. It has state, because a BIP looks like a TNT outside a block.
struct PacketParser {
  std::uint8_t item_size = 0;    // Of the block that is open.
  bool cyc_may_be_cut = false;   // Erratum SKD007.
  bool tma_may_be_junk = false;  // Erratum SKZ84.

  // The packet that `bytes` start with, which leaves the parser as it is.
  [[nodiscard]] Packet Peek(ByteSpan bytes) const;

  // Moves on past a packet that Peek() gave.
  void Pass(const Packet& packet);

  // Both, and drops the packet from `bytes`.
  Packet Take(ByteSpan& bytes);

  bool operator==(const PacketParser&) const = default;
};

// The offset of the first whole PSB.
std::optional<std::size_t> FindPsb(ByteSpan bytes);

// "TIP.PGE", and the same with the payload.
std::string_view NameOf(PacketType type);
std::string Describe(const Packet& packet);

// What follows is inline, for the fast path.

inline constexpr std::uint8_t kIpOpcodeMask = 0x1f;
inline constexpr std::uint8_t kTipOpcode = 0x0d;
inline constexpr std::uint8_t kMtcOpcode = 0x59;

// The first byte of the packets with a longer opcode, and the second of two that have eight bytes.
inline constexpr std::uint8_t kExtendedOpcode = 0x02;
inline constexpr std::uint8_t kLongTntOpcode = 0xa3;
inline constexpr std::uint8_t kPipOpcode = 0x43;

// By IPBytes, an IP packet's top three bits (SDM, "IP Compression"). Forms 5 and 7 are reserved.
inline constexpr std::array<std::uint8_t, 8> kIpSize{0, 2, 4, 6, 6, 0, 8, 0};
inline constexpr std::array<std::uint64_t, 8> kIpMask{
    0, 0xffff, 0xffff'ffff, UINT64_MAX, 0xffff'ffff'ffff, 0, UINT64_MAX, 0};
inline constexpr std::array<std::uint8_t, 8> kIpSignShift{0, 0, 0, 16, 0, 0, 0, 0};

// Whether a form gives the whole address, rather than changing the last one.
constexpr bool IsWholeIp(unsigned form) { return form == 3 || form == 6; }

// Bits of `payload` beyond the form's size are ignored.
constexpr std::uint64_t ExpandIp(unsigned form, std::uint64_t payload, std::uint64_t last_ip) {
  const auto extended =
      static_cast<std::int64_t>(payload << kIpSignShift[form]) >> kIpSignShift[form];
  return (last_ip & ~kIpMask[form]) | (static_cast<std::uint64_t>(extended) & kIpMask[form]);
}

constexpr bool IsShortTnt(std::uint8_t byte) { return (byte & 1) == 0 && byte > 2; }
constexpr bool IsCyc(std::uint8_t byte) { return (byte & 3) == 3; }
constexpr bool IsOneByteCyc(std::uint8_t byte) { return (byte & 7) == 3; }

// Outcomes of conditional branches and compressed returns that have not been used yet (SDM,
// "Taken/Not-taken (TNT) Packet").
struct Outcomes {
  std::uint64_t bits = 0;  // The oldest is bit `count - 1`.
  unsigned count = 0;

  // From bits below a stop marker, which must be there.
  static constexpr Outcomes FromMarked(std::uint64_t marked) {
    const auto count = static_cast<unsigned>(std::bit_width(marked) - 1);
    return {marked ^ (std::uint64_t{1} << count), count};
  }
  static constexpr Outcomes FromShortTnt(std::uint8_t byte) { return FromMarked(byte >> 1); }

  constexpr bool Take() {
    const std::uint64_t oldest = std::uint64_t{1} << --count;
    const bool taken = (bits & oldest) != 0;
    bits &= ~oldest;
    return taken;
  }

  bool operator==(const Outcomes&) const = default;
};

}  // namespace auxreel::pt
