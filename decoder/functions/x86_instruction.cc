#include "decoder/functions/x86_instruction.h"

#include <algorithm>

namespace auxreel {

std::optional<X86Instruction> X86Instruction::Decode(ByteSpan code, std::uint64_t address,
                                                     bool is_64_bit) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, is_64_bit ? ZYDIS_MACHINE_MODE_LONG_64 : ZYDIS_MACHINE_MODE_LEGACY_32,
                   is_64_bit ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
  X86Instruction decoded{.address = address};
  if (code.empty() || ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, code.data(), code.size(),
                                                         &decoded.info, decoded.operands.data()))) {
    return std::nullopt;
  }
  return decoded;
}

X86Instruction::Kind X86Instruction::kind() const {
  constexpr std::array kTraps{ZYDIS_MNEMONIC_UD0, ZYDIS_MNEMONIC_UD1,  ZYDIS_MNEMONIC_UD2,
                              ZYDIS_MNEMONIC_HLT, ZYDIS_MNEMONIC_INT1, ZYDIS_MNEMONIC_INT3};
  if (info.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR ||
      std::ranges::count(kTraps, info.mnemonic) > 0) {
    return Kind::kStop;
  }
  switch (info.meta.category) {
    case ZYDIS_CATEGORY_RET:
      return info.mnemonic == ZYDIS_MNEMONIC_RET ? Kind::kReturn : Kind::kStop;
    case ZYDIS_CATEGORY_UNCOND_BR:
      return info.mnemonic == ZYDIS_MNEMONIC_JMP ? Kind::kJump : Kind::kPlain;
    case ZYDIS_CATEGORY_COND_BR:
      return Target() ? Kind::kBranch : Kind::kPlain;
    case ZYDIS_CATEGORY_CALL:
    case ZYDIS_CATEGORY_SYSCALL:
    case ZYDIS_CATEGORY_INTERRUPT:
      return Kind::kCall;
    default:
      return Kind::kPlain;
  }
}

std::optional<std::uint64_t> X86Instruction::Target() const {
  if (info.raw.imm[0].is_relative == 0) return std::nullopt;
  return end() + info.raw.imm[0].value.u;
}

std::optional<std::uint64_t> X86Instruction::AddressIn(const ZydisDecodedOperand& operand) const {
  if (operand.type != ZYDIS_OPERAND_TYPE_MEMORY) return std::nullopt;
  const auto displacement = static_cast<std::uint64_t>(operand.mem.disp.value);
  if (operand.mem.base == ZYDIS_REGISTER_RIP) return end() + displacement;
  const bool thread_local_data =
      operand.mem.segment == ZYDIS_REGISTER_FS || operand.mem.segment == ZYDIS_REGISTER_GS;
  if (operand.mem.base != ZYDIS_REGISTER_NONE || thread_local_data) return std::nullopt;
  return displacement;
}

bool X86Instruction::WritesStackPointer() const {
  return std::ranges::any_of(Operands(), [](const ZydisDecodedOperand& operand) {
    return operand.type == ZYDIS_OPERAND_TYPE_REGISTER &&
           (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0 &&
           RegisterNumber(operand.reg.value) == kStackPointerNumber;
  });
}

// arch/x86/kernel/uprobes.c: is_prefix_bad() refuses these prefixes. branch_setup_xol_ops() and
// arch_uprobe_analyze_insn() go by the opcode byte alone, and so take VZEROUPPER for a JA, and
// XCHG R8,RAX for a NOP. The rest would show or keep the single step's trap flag.
bool X86Instruction::BearsProbe() const {
  constexpr std::array kBadPrefixes{0x26, 0x2e, 0x36, 0x3e, 0xf0};
  for (const auto& prefix : std::span(info.raw.prefixes).first(info.raw.prefix_count)) {
    if (std::ranges::count(kBadPrefixes, prefix.value) > 0) return false;
  }
  constexpr std::array kBadCategories{ZYDIS_CATEGORY_SYSCALL, ZYDIS_CATEGORY_INTERRUPT,
                                      ZYDIS_CATEGORY_STRINGOP, ZYDIS_CATEGORY_IOSTRINGOP,
                                      ZYDIS_CATEGORY_IO};
  constexpr std::array kBadMnemonics{ZYDIS_MNEMONIC_XCHG, ZYDIS_MNEMONIC_XBEGIN,
                                     ZYDIS_MNEMONIC_PUSHF, ZYDIS_MNEMONIC_PUSHFD,
                                     ZYDIS_MNEMONIC_PUSHFQ};
  return info.encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY && kind() != Kind::kStop &&
         std::ranges::count(kBadCategories, info.meta.category) == 0 &&
         std::ranges::count(kBadMnemonics, info.mnemonic) == 0;
}

std::optional<std::size_t> RegisterNumber(ZydisRegister part) {
  const ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, part);
  if (whole < ZYDIS_REGISTER_RAX || whole > ZYDIS_REGISTER_R15) return std::nullopt;
  return whole - ZYDIS_REGISTER_RAX;
}

}  // namespace auxreel
