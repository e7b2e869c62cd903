#include "tests/vm/virtual_pt/instruction.h"

#include <array>

#include "base/byte_cursor.h"

// The opcodes are those of SDM vol. 2, appendix A.
namespace auxreel::virtual_pt {
namespace {

using enum Kind;

constexpr std::uint8_t kRepeatPrefix = 0xf3;

// Outside 64-bit code these are INC and DEC, which end there and so come out as plain.
bool IsRex(std::uint8_t byte) { return (byte & 0xf0) == 0x40; }

bool IsLegacyPrefix(std::uint8_t byte) {
  constexpr std::string_view kPrefixes = "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3";
  return kPrefixes.find(static_cast<char>(byte)) != std::string_view::npos;
}

unsigned RegField(std::uint8_t modrm) { return modrm >> 3 & 7; }

Kind OfOneByteOpcode(std::uint8_t opcode, std::uint8_t modrm) {
  constexpr std::array kGroup5{kPlain,        kPlain, kIndirectCall, kFar,
                               kIndirectJump, kFar,   kPlain,        kPlain};
  switch (opcode) {
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:  // LOOP and JRCXZ
      return kConditional;
    case 0xe9:
    case 0xeb:
      return kJump;
    case 0xe8:
      return kCall;
    case 0xc2:
    case 0xc3:
      return kReturn;
    case 0x9a:  // CALL
    case 0xca:  // RET
    case 0xcb:
    case 0xcf:  // IRET
    case 0xea:  // JMP
      return kFar;
    case 0xff:
      return kGroup5[RegField(modrm)];
    default:
      return kPlain;
  }
}

Kind OfTwoByteOpcode(std::uint8_t opcode, std::uint8_t modrm, bool repeat) {
  switch (opcode) {
    case 0x80 ... 0x8f:
      return kConditional;
    case 0x05:  // SYSCALL
    case 0x07:  // SYSRET
    case 0x34:  // SYSENTER
    case 0x35:  // SYSEXIT
      return kFar;
    case 0x22:
      return RegField(modrm) == 3 ? kWriteCr3 : kPlain;
    case 0x30:
      return kWrmsr;
    case 0x32:
      return kRdmsr;
    case 0x33:
      return kRdpmc;
    case 0xa2:
      return kCpuid;
    case 0xae:  // With a memory operand it stays an invalid opcode.
      return repeat && RegField(modrm) == 4 && modrm >> 6 == 3 ? kPtwrite : kPlain;
    default:
      return kPlain;
  }
}

}  // namespace

Instruction Classify(ByteSpan bytes) {
  ByteCursor cursor(bytes);  // It reads zeros past the end.
  bool repeat = false;
  std::uint8_t rex = 0;
  auto opcode = cursor.Read<std::uint8_t>();
  for (; IsRex(opcode) || IsLegacyPrefix(opcode); opcode = cursor.Read<std::uint8_t>()) {
    repeat |= opcode == kRepeatPrefix;
    rex = IsRex(opcode) ? opcode : 0;
  }
  const bool two_bytes = opcode == 0x0f;
  if (two_bytes) opcode = cursor.Read<std::uint8_t>();
  const auto modrm = cursor.Read<std::uint8_t>();
  return {
      .kind = two_bytes ? OfTwoByteOpcode(opcode, modrm, repeat) : OfOneByteOpcode(opcode, modrm),
      .size = static_cast<std::uint8_t>(bytes.size()),
      .operand = static_cast<std::uint8_t>((rex & 1) << 3 | (modrm & 7)),
      .operand_size = static_cast<std::uint8_t>((rex & 8) != 0 ? 8 : 4)};
}

}  // namespace auxreel::virtual_pt
