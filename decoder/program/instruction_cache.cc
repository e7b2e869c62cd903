#include "decoder/program/instruction_cache.h"

#include <algorithm>
#include <string_view>

#include <Zydis/Decoder.h>

#include "proto/event/events.h"

namespace auxreel {
namespace {

using Instruction = InstructionCache::Instruction;
using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace)

constexpr std::uint16_t kJumpFlags = branch_flag::kBranch;
constexpr std::uint16_t kCallFlags = branch_flag::kBranch | branch_flag::kCall;
constexpr std::uint16_t kReturnFlags = branch_flag::kBranch | branch_flag::kReturn;

const ZydisDecoder& DecoderFor(ExecMode mode) {
  static const std::array<ZydisDecoder, 3> decoders = [] {
    std::array<ZydisDecoder, 3> made{};
    ZydisDecoderInit(made.data(), ZYDIS_MACHINE_MODE_LONG_COMPAT_16, ZYDIS_STACK_WIDTH_16);
    ZydisDecoderInit(&made[1], ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecoderInit(&made[2], ZYDIS_MACHINE_MODE_LONG_COMPAT_32, ZYDIS_STACK_WIDTH_32);
    for (ZydisDecoder& decoder : made) {
      ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
    }
    return made;
  }();
  return decoders[static_cast<std::size_t>(mode)];
}

// Branches that are newer than Zydis 4.0: ERETS, ERETU and JMPABS.
std::optional<Instruction> NewerBranch(std::string_view code) {
  if (code.starts_with("\xf2\x0f\x01\xca") || code.starts_with("\xf3\x0f\x01\xca")) {
    return Instruction{4, BlockEnd::kFar, kReturnFlags | branch_flag::kInterrupt};
  }
  if (code.starts_with("\xd5\x00\xa1"sv) && code.size() >= 11) {
    return Instruction{11, BlockEnd::kIndirectJump, kJumpFlags};
  }
  return std::nullopt;
}

bool IsConditionalBranch(const ZydisDecodedInstruction& decoded) {
  const std::uint8_t opcode = decoded.opcode;
  if (decoded.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY) return false;
  if (decoded.opcode_map == ZYDIS_OPCODE_MAP_0F) return opcode >> 4 == 8;
  return decoded.opcode_map == ZYDIS_OPCODE_MAP_DEFAULT &&
         (opcode >> 4 == 7 || (opcode >= 0xe0 && opcode <= 0xe3));  // The latter: LOOP and JRCXZ.
}

Instruction Classify(const ZydisDecodedInstruction& decoded) {
  const auto direct = [&](BlockEnd ending, std::uint16_t flags) {
    return Instruction{decoded.length, ending, flags,
                       static_cast<std::uint8_t>(decoded.raw.imm[0].size / 8)};
  };
  const auto far = [&](std::uint16_t flags) {
    return Instruction{decoded.length, BlockEnd::kFar, flags};
  };
  const bool near_indirect = decoded.opcode == 0xff && decoded.raw.modrm.reg % 2 == 0;
  switch (decoded.mnemonic) {
    case ZYDIS_MNEMONIC_JMP:
      if (decoded.opcode == 0xe9 || decoded.opcode == 0xeb)
        return direct(BlockEnd::kJump, kJumpFlags);
      return {decoded.length, near_indirect ? BlockEnd::kIndirectJump : BlockEnd::kFar, kJumpFlags};
    case ZYDIS_MNEMONIC_CALL:
      if (decoded.opcode == 0xe8) return direct(BlockEnd::kCall, kCallFlags);
      return {decoded.length, near_indirect ? BlockEnd::kIndirectCall : BlockEnd::kFar, kCallFlags};
    case ZYDIS_MNEMONIC_RET:
      return {decoded.length, decoded.opcode < 0xca ? BlockEnd::kReturn : BlockEnd::kFar,
              kReturnFlags};
    case ZYDIS_MNEMONIC_INT:
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_INT3:
      return far(kCallFlags | branch_flag::kInterrupt);
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_IRETQ:
    case ZYDIS_MNEMONIC_UIRET:
      return far(kReturnFlags | branch_flag::kInterrupt);
    case ZYDIS_MNEMONIC_SYSCALL:
    case ZYDIS_MNEMONIC_SYSENTER:
      return far(kCallFlags | branch_flag::kSyscall);
    case ZYDIS_MNEMONIC_SYSRET:
    case ZYDIS_MNEMONIC_SYSEXIT:
      return far(kReturnFlags | branch_flag::kSyscall);
    case ZYDIS_MNEMONIC_VMLAUNCH:
    case ZYDIS_MNEMONIC_VMRESUME:
      return far(kCallFlags | branch_flag::kVmEntry);
    default:
      if (decoded.mnemonic == ZYDIS_MNEMONIC_MOV && decoded.opcode_map == ZYDIS_OPCODE_MAP_0F &&
          decoded.opcode == 0x22 && decoded.raw.modrm.reg == 3) {
        return {decoded.length, BlockEnd::kPageSwitch};
      }
      if (!IsConditionalBranch(decoded)) return {decoded.length};
      return direct(BlockEnd::kConditional, kJumpFlags | branch_flag::kConditional);
  }
}

// How many of its first bytes say what the instruction is. The others are only numbers.
std::size_t TellingBytes(const ZydisDecodedInstruction& decoded) {
  if (decoded.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY) return decoded.length;
  if (decoded.raw.disp.size != 0) return decoded.raw.disp.offset;
  return decoded.raw.imm[0].size != 0 ? decoded.raw.imm[0].offset : decoded.length;
}

}  // namespace

std::optional<Instruction> InstructionCache::Learn(ByteSpan code, ExecMode mode) {
  constexpr std::size_t kDeepest = 6;
  ZydisDecodedInstruction decoded;
  const bool known = ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(
      &DecoderFor(mode), nullptr, code.data(), code.size(), &decoded));
  if (!known || decoded.mnemonic == ZYDIS_MNEMONIC_CLAC) {
    const auto newer = NewerBranch(AsText(code));
    if (newer || !known) return newer;
  }
  const Instruction instruction = Classify(decoded);
  const std::size_t telling = TellingBytes(decoded);
  if (telling <= kDeepest && nodes_.size() + kDeepest <= kFirstLeaf) {
    Remember(code.first(telling), mode, instruction);
  }
  return instruction;
}

void InstructionCache::Remember(ByteSpan telling, ExecMode mode, const Instruction& instruction) {
  auto node = static_cast<std::size_t>(mode);
  for (const std::byte byte : telling.first(telling.size() - 1)) {
    Entry& entry = nodes_[node][std::to_integer<std::size_t>(byte)];
    if (entry == 0) entry = static_cast<Entry>(nodes_.size());
    node = entry;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  auto leaf = std::ranges::find(leaves_, instruction);
  if (leaf == leaves_.end()) leaf = leaves_.insert(leaf, instruction);
  nodes_[node][std::to_integer<std::size_t>(telling.back())] =
      static_cast<Entry>(kFirstLeaf + (leaf - leaves_.begin()));
}

}  // namespace auxreel
