#include "kernel-iface/emulator/plugin/block.h"

#include <string_view>

#include "base/byte_cursor.h"

namespace auxreel::emulator {
namespace {

bool IsPrefix(std::uint8_t byte) {
  constexpr std::string_view kLegacy = "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3";
  return (byte & 0xf0) == 0x40 || kLegacy.find(static_cast<char>(byte)) != std::string_view::npos;
}

// Opcode FF, whose ModRM byte says what it does.
Block::Ending IndirectEnding(std::uint8_t modrm) {
  using enum Block::Ending;
  constexpr Block::Ending kByRegField[] = {kNone,         kNone,    kIndirectCall, kFarCall,
                                           kIndirectJump, kFarJump, kNone,         kNone};
  return kByRegField[(modrm >> 3) & 7];
}

}  // namespace

void Block::Classify(ByteSpan instruction) {
  ByteCursor cursor(instruction);
  const auto direct = [&](Ending kind, std::int64_t displacement) {
    ending = kind;
    target = end + static_cast<std::uint64_t>(displacement);
  };

  auto opcode = cursor.Read<std::uint8_t>();
  while (IsPrefix(opcode)) opcode = cursor.Read<std::uint8_t>();
  switch (opcode) {
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
      direct(Ending::kConditional, cursor.Read<std::int8_t>());
      break;
    case 0xeb:
      direct(Ending::kJump, cursor.Read<std::int8_t>());
      break;
    case 0xe9:
      direct(Ending::kJump, cursor.Read<std::int32_t>());
      break;
    case 0xe8:
      direct(Ending::kCall, cursor.Read<std::int32_t>());
      break;
    case 0xc2:
    case 0xc3:
      ending = Ending::kReturn;
      break;
    case 0xca:
    case 0xcb:
      ending = Ending::kFarReturn;
      break;
    case 0xcf:
      ending = Ending::kInterruptReturn;
      break;
    case 0xcc:
    case 0xcd:
      ending = Ending::kInterrupt;
      break;
    case 0xff:
      ending = IndirectEnding(cursor.Read<std::uint8_t>());
      break;
    case 0x0f:
      opcode = cursor.Read<std::uint8_t>();
      if ((opcode & 0xf0) == 0x80) direct(Ending::kConditional, cursor.Read<std::int32_t>());
      if (opcode == 0x05) ending = Ending::kSyscall;
      break;
    default:
      break;
  }
  if (!cursor.ok()) {  // qemu lists the part of an instruction that lies before a page boundary.
    ending = Ending::kNone;
    target = 0;
  }
}

std::optional<std::uint64_t> Block::InstructionsBefore(std::uint64_t address) const {
  std::uint64_t at = start;
  for (std::size_t count = 0; count < lengths.size(); at += lengths[count++]) {
    if (at == address) return count;
  }
  return std::nullopt;
}

}  // namespace auxreel::emulator
