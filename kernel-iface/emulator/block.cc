#include "kernel-iface/emulator/block.h"

#include <string_view>

#include "base/byte_cursor.h"
#include "proto/event/events.h"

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

// Sets the ending and the displacement from the block's last instruction.
void Classify(ByteSpan instruction, Block& block) {
  using Ending = Block::Ending;
  Ending& ending = block.ending;
  ByteCursor cursor(instruction);
  const auto direct = [&](Ending kind, std::int32_t displacement) {
    ending = kind;
    block.displacement = displacement;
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
      if (block.displacement == 0) ending = Ending::kCallToNext;  // Which the CPU does not push.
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
}

}  // namespace

std::optional<Block> Block::Parse(const BlockMessage& message, ByteSpan code) {
  if (message.count == 0 || message.count > kMaxBlockInstructions || message.start == 0 ||
      IsKernelAddress(message.start)) {
    return std::nullopt;
  }
  Block block{.start = message.start, .count = static_cast<std::uint8_t>(message.count)};
  for (unsigned index = 0; index < block.count; ++index) {
    const std::uint8_t length = message.lengths[index];
    if (length == 0 || length > kLongestInstruction) return std::nullopt;
    block.lengths[index / 2] |= static_cast<std::uint8_t>(length << (index % 2 * 4));
    block.size += length;
  }
  if (block.size != code.size()) return std::nullopt;
  const unsigned last_length = block.LengthOf(block.count - 1U);
  block.displacement = -static_cast<std::int32_t>(last_length);
  Classify(code.last(last_length), block);
  return block;
}

std::optional<unsigned> Block::InstructionsBefore(std::uint64_t address) const {
  std::uint64_t at = start;
  for (unsigned index = 0; index < count; at += LengthOf(index++)) {
    if (at == address) return index;
  }
  return std::nullopt;
}

}  // namespace auxreel::emulator
