#include "decoder/pt/packet.h"

#include <cstring>

#include <fmt/core.h>

namespace auxreel::pt {
namespace {

using enum PacketType;

constexpr std::string_view kPsbBytes =
    "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
constexpr Packet kBadByte{.type = kBad, .size = 1};

std::uint8_t At(ByteSpan bytes, std::size_t index) {
  return static_cast<std::uint8_t>(bytes[index]);
}

// A packet of `size` bytes, whose payload is all that follows `head` bytes.
Packet Fixed(PacketType type, ByteSpan bytes, std::uint8_t head, std::uint8_t size) {
  if (bytes.size() < size) return {};
  Packet packet{.type = type, .size = size};
  for (std::size_t i = size; i > head; --i) packet.payload = packet.payload << 8 | At(bytes, i - 1);
  return packet;
}

Packet Tnt(Outcomes outcomes, std::uint8_t size) {
  return {.type = kTnt,
          .size = size,
          .detail = static_cast<std::uint16_t>(outcomes.count),
          .payload = outcomes.bits};
}

Packet WithIp(PacketType type, ByteSpan bytes) {
  const std::uint8_t form = At(bytes, 0) >> 5;
  if (form != 0 && kIpSize[form] == 0) return kBadByte;
  Packet packet = Fixed(type, bytes, 1, static_cast<std::uint8_t>(1 + kIpSize[form]));
  packet.detail = form;
  return packet;
}

Packet Cyc(ByteSpan bytes, bool may_be_cut) {
  Packet packet{.type = kCyc, .size = 1, .payload = std::uint64_t{At(bytes, 0)} >> 3};
  bool more = !IsOneByteCyc(At(bytes, 0));
  if (more && may_be_cut && bytes.size() >= 2 && At(bytes, 1) == 0x02) {
    if (bytes.size() < 3) return {};
    // An OVF has taken the place of the rest, so the count is worthless.
    if (At(bytes, 2) == 0xf3) return {.type = kPad, .size = 1};
  }
  for (unsigned shift = 5; more; shift += 7) {
    if (shift > 61) return kBadByte;
    if (packet.size == bytes.size()) return {};
    const std::uint8_t byte = At(bytes, packet.size++);
    packet.payload |= (std::uint64_t{byte} >> 1) << shift;
    more = (byte & 1) != 0;
  }
  return packet;
}

Packet Mode(ByteSpan bytes) {
  if (bytes.size() < 2) return {};
  const std::uint8_t leaf = At(bytes, 1) >> 5;
  if (leaf > 1 || (At(bytes, 1) & 3) == 3) return kBadByte;
  return {.type = leaf == 0 ? kModeExec : kModeTsx, .size = 2, .payload = At(bytes, 1) & 0x1fU};
}

Packet Trig(ByteSpan bytes) {
  if (bytes.size() < 2) return {};
  Packet packet = Fixed(kTrig, bytes, 2, (At(bytes, 1) & 0x40) != 0 ? 5 : 3);
  packet.announces_fup = (At(bytes, 1) & 0x80) != 0;
  return packet;
}

Packet Psb(ByteSpan bytes) {
  if (!kPsbBytes.starts_with(AsText(bytes).substr(0, kPsbSize))) return kBadByte;
  return Fixed(kPsb, bytes, kPsbSize, kPsbSize);
}

Packet Tma(ByteSpan bytes, bool may_be_junk) {
  constexpr std::uint64_t kReserved = 0xfe'00ff'0000;
  Packet packet = Fixed(kTma, bytes, 2, 7);
  if (may_be_junk && (packet.payload & kReserved) != 0) return Fixed(kPad, bytes, 8, 8);
  packet.detail = (packet.payload >> 24) & 0x1ff;
  packet.payload &= 0xffff;
  return packet;
}

// Packets whose third byte belongs to the header.
Packet WithThirdByte(ByteSpan bytes) {
  if (bytes.size() < 3) return {};
  const std::uint8_t third = At(bytes, 2);
  Packet packet;
  switch (At(bytes, 1)) {
    case 0xc3:
      return third == 0x88 ? Fixed(kMnt, bytes, 3, 11) : kBadByte;
    case 0x63:
      return {.type = kBlockBegin,
              .size = 3,
              .detail = static_cast<std::uint16_t>((third & 0x80) != 0 ? 4 : 8),
              .payload = third & 0x1fU};
    case 0x13:
      packet = Fixed(kCfe, bytes, 3, 4);
      packet.announces_fup = (third & 0x80) != 0;
      packet.detail = third & 0x1f;
      return packet;
    default:
      packet = Fixed(kEvd, bytes, 3, 11);
      packet.detail = third & 0x3f;
      return packet;
  }
}

// Packets in which the second byte's top bit announces a FUP.
Packet WithFupBit(ByteSpan bytes) {
  Packet packet;
  switch (At(bytes, 1) & 0x7f) {
    case 0x12:
      packet = Fixed(kPtw, bytes, 2, 6);
      break;
    case 0x32:
      packet = Fixed(kPtw, bytes, 2, 10);
      break;
    case 0x62:
      packet = Fixed(kExstop, bytes, 2, 2);
      break;
    case 0x33:
      packet = Fixed(kBlockEnd, bytes, 2, 2);
      break;
    default:
      return kBadByte;
  }
  packet.announces_fup = (At(bytes, 1) & 0x80) != 0;
  return packet;
}

Packet Extended(ByteSpan bytes, bool tma_may_be_junk) {
  if (bytes.size() < 2) return {};
  switch (At(bytes, 1)) {
    case kLongTntOpcode: {
      const Packet packet = Fixed(kTnt, bytes, 2, 8);
      return packet.payload == 0 ? packet : Tnt(Outcomes::FromMarked(packet.payload), 8);
    }
    case 0x82:
      return Psb(bytes);
    case 0x23:
      return Fixed(kPsbEnd, bytes, 2, 2);
    case 0xf3:
      return Fixed(kOverflow, bytes, 2, 2);
    case 0x83:
      return Fixed(kTraceStop, bytes, 2, 2);
    case 0x03:
      return Fixed(kCbr, bytes, 2, 4);
    case 0x73:
      return Tma(bytes, tma_may_be_junk);
    case kPipOpcode:
      return Fixed(kPip, bytes, 2, 8);
    case 0xc8:
      return Fixed(kVmcs, bytes, 2, 7);
    case 0xc2:
      return Fixed(kMwait, bytes, 2, 10);
    case 0x22:
      return Fixed(kPwre, bytes, 2, 4);
    case 0xa2:
      return Fixed(kPwrx, bytes, 2, 7);
    case 0xc3:
    case 0x63:
    case 0x13:
    case 0x53:
      return WithThirdByte(bytes);
    default:
      return WithFupBit(bytes);
  }
}

}  // namespace

Packet PacketParser::Peek(ByteSpan bytes) const {
  if (bytes.empty()) return {};
  const std::uint8_t first = At(bytes, 0);
  if (item_size != 0 && (first & 7) == 4) {
    Packet item = Fixed(kBlockItem, bytes, 1, static_cast<std::uint8_t>(1 + item_size));
    item.detail = first >> 3;
    return item;
  }
  if (IsShortTnt(first)) return Tnt(Outcomes::FromShortTnt(first), 1);
  if (IsCyc(first)) return Cyc(bytes, cyc_may_be_cut);
  switch (first & kIpOpcodeMask) {
    case kTipOpcode:
      return WithIp(kTip, bytes);
    case 0x11:
      return WithIp(kTipEnable, bytes);
    case 0x01:
      return WithIp(kTipDisable, bytes);
    case 0x1d:
      return WithIp(kFup, bytes);
    default:
      break;
  }
  switch (first) {
    case 0x00:
      return {.type = kPad, .size = 1};
    case kExtendedOpcode:
      return Extended(bytes, tma_may_be_junk);
    case 0x19:
      return Fixed(kTsc, bytes, 1, 8);
    case kMtcOpcode:
      return Fixed(kMtc, bytes, 1, 2);
    case 0x99:
      return Mode(bytes);
    case 0xd9:
      return Trig(bytes);
    default:
      return kBadByte;
  }
}

void PacketParser::Pass(const Packet& packet) {
  switch (packet.type) {
    case kBlockBegin:
      item_size = static_cast<std::uint8_t>(packet.detail);
      break;
    // These may come in the middle of a block.
    case kIncomplete:
    case kBad:
    case kPad:
    case kBlockItem:
    case kFup:
    case kCyc:
    case kTsc:
    case kMtc:
    case kTma:
    case kCbr:
    case kMnt:
    case kExstop:
    case kPwre:
    case kPwrx:
      break;
    default:
      item_size = 0;
  }
}

Packet PacketParser::Take(ByteSpan& bytes) {
  const Packet packet = Peek(bytes);
  Pass(packet);
  bytes = bytes.subspan(packet.size);
  return packet;
}

std::optional<std::size_t> FindPsb(ByteSpan bytes) {
  if (bytes.size() < kPsbSize) return std::nullopt;
  const void* found = memmem(bytes.data(), bytes.size(), kPsbBytes.data(), kPsbSize);
  if (found == nullptr) return std::nullopt;
  return static_cast<const std::byte*>(found) - bytes.data();
}

std::string_view NameOf(PacketType type) {
  constexpr std::array<std::string_view, static_cast<std::size_t>(kTrig) + 1> kNames{
      "INCOMPLETE", "BAD", "PAD",  "TNT", "TIP",       "TIP.PGE",  "TIP.PGD", "FUP",    "CYC",
      "TSC",        "MTC", "TMA",  "CBR", "MODE.Exec", "MODE.TSX", "PSB",     "PSBEND", "OVF",
      "TraceStop",  "PIP", "VMCS", "MNT", "PTW",       "EXSTOP",   "MWAIT",   "PWRE",   "PWRX",
      "BBP",        "BIP", "BEP",  "CFE", "EVD",       "TRIG"};
  return kNames[static_cast<std::size_t>(type)];
}

std::string Describe(const Packet& packet) {
  std::string text(NameOf(packet.type));
  const std::uint64_t value = packet.payload;
  switch (packet.type) {
    case kTnt:
      text += ' ';
      for (Outcomes outcomes{value, packet.detail}; outcomes.count > 0;) {
        text += outcomes.Take() ? 'T' : 'N';
      }
      break;
    case kTip:
    case kTipEnable:
    case kTipDisable:
    case kFup:
      text += packet.detail == 0 ? " no ip" : fmt::format(" 0x{:0{}x}", value, 2 * packet.size - 2);
      break;
    case kTma:
      text += fmt::format(" ctc {:#x} fast {:#x}", value, packet.detail);
      break;
    case kCbr:
      text += fmt::format(" {:#x}", value & 0xff);
      break;
    case kModeExec:
      text += fmt::format(" {}-bit if {}", std::array{16, 64, 32}[value & 3], (value >> 2) & 1);
      break;
    case kModeTsx:
      text += fmt::format(" in-tx {} abort {}", value & 1, (value >> 1) & 1);
      break;
    case kPip:
      text += fmt::format(" {:#x} non-root {}", value >> 1 << 5, value & 1);
      break;
    case kBlockBegin:
      text += fmt::format(" type {:#x} item size {}", value, packet.detail);
      break;
    case kBlockItem:
    case kCfe:
    case kEvd:
      text += fmt::format(" {:#x}: {:#x}", packet.detail, value);
      break;
    case kIncomplete:
    case kBad:
    case kPad:
    case kPsb:
    case kPsbEnd:
    case kOverflow:
    case kTraceStop:
    case kExstop:
    case kBlockEnd:
      break;
    default:
      text += fmt::format(" {:#x}", value);
  }
  return packet.announces_fup ? text + " +FUP" : text;
}

}  // namespace auxreel::pt
