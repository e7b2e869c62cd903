#include "decoder/code/block_shape.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include <Zydis/Decoder.h>

#include "proto/event/events.h"

namespace auxreel {
namespace {

using namespace std::string_view_literals;  // NOLINT(google-build-using-namespace)

constexpr std::uint16_t kJumpFlags = branch_flag::kBranch;
constexpr std::uint16_t kCallFlags = branch_flag::kBranch | branch_flag::kCall;
constexpr std::uint16_t kReturnFlags = branch_flag::kBranch | branch_flag::kReturn;

struct Instruction {
  std::uint8_t length = 0;
  BlockEnd ending = BlockEnd::kPlain;
  std::uint16_t flags = 0;
  std::uint8_t displacement_size = 0;  // Of a direct branch, whose last bytes it is.

  bool operator==(const Instruction&) const = default;
};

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

// What Zydis has said, in a tree by the telling bytes. Programs use few distinct instructions apart
// from their numbers, and asking Zydis each time is a fifth of a large program's cold start.
class KnownInstructions {
 public:
  std::optional<Instruction> Decode(ByteSpan code, ExecMode mode) {
    std::size_t node = static_cast<std::size_t>(mode);
    for (const std::byte byte : code) {
      const Entry entry = nodes_[node][std::to_integer<std::size_t>(byte)];
      if (entry == 0) break;
      if (entry < kFirstLeaf) {
        node = entry;
        continue;
      }
      const Instruction& known = leaves_[entry - kFirstLeaf];
      return known.length <= code.size() ? std::optional(known) : std::nullopt;
    }
    return Learn(code, mode);
  }

 private:
  using Entry = std::uint16_t;  // Zero, a node, or a leaf.
  static constexpr Entry kFirstLeaf = 4096;
  static constexpr std::size_t kDeepest = 6;

  std::optional<Instruction> Learn(ByteSpan code, ExecMode mode) {
    ZydisDecodedInstruction decoded;
    const bool known = ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(
        &DecoderFor(mode), nullptr, code.data(), code.size(), &decoded));
    if (!known || decoded.mnemonic == ZYDIS_MNEMONIC_CLAC) {
      const auto newer = NewerBranch(AsText(code));
      if (newer || !known) return newer;
    }
    const Instruction instruction = Classify(decoded);
    const std::size_t telling = TellingBytes(decoded);
    if (telling <= kDeepest && nodes_used_ + kDeepest <= nodes_.size()) {
      Remember(code.first(telling), mode, instruction);
    }
    return instruction;
  }

  void Remember(ByteSpan telling, ExecMode mode, const Instruction& instruction) {
    Entry* entry =
        &nodes_[static_cast<std::size_t>(mode)][std::to_integer<std::size_t>(telling[0])];
    for (const std::byte byte : telling.subspan(1)) {
      if (*entry == 0) *entry = nodes_used_++;
      entry = &nodes_[*entry][std::to_integer<std::size_t>(byte)];
    }
    auto leaf = std::ranges::find(leaves_, instruction);
    if (leaf == leaves_.end()) leaf = leaves_.insert(leaf, instruction);
    *entry = static_cast<Entry>(kFirstLeaf + (leaf - leaves_.begin()));
  }

  LargeArray<std::array<Entry, 256>> nodes_{kFirstLeaf};
  Entry nodes_used_ = 3;  // A root for each mode.
  std::vector<Instruction> leaves_;
};

std::int32_t DisplacementOf(const Instruction& instruction, const std::byte* end) {
  switch (instruction.displacement_size) {
    case 1:
      return Load<std::int8_t>(end - 1);
    case 2:
      return Load<std::int16_t>(end - 2);
    case 4:
      return Load<std::int32_t>(end - 4);
    default:
      return 0;
  }
}

bool JumpsOverPtwriteMarker(const BlockShape& shape, ByteSpan after) {
  constexpr std::string_view kMarker = "\x0f\x0bperf,ptwrite  ";
  return shape.ending == BlockEnd::kJump && shape.displacement == kMarker.size() &&
         AsText(after).starts_with(kMarker);
}

}  // namespace

BlockShape Disassemble(ByteSpan code, ExecMode mode, unsigned limit) {
  thread_local KnownInstructions known;
  BlockShape shape;
  std::size_t offset = 0;
  while (shape.instructions < limit && offset < code.size()) {
    const auto instruction = known.Decode(code.subspan(offset), mode);
    if (!instruction) break;
    if (shape.instructions++ == 0) shape.first_length = instruction->length;
    shape.last_offset = static_cast<std::uint16_t>(offset);
    shape.last_length = instruction->length;
    shape.ending = instruction->ending;
    shape.flags = instruction->flags;
    offset += instruction->length;
    shape.displacement = DisplacementOf(*instruction, code.data() + offset);
    if (shape.ending != BlockEnd::kPlain) break;
  }
  if (JumpsOverPtwriteMarker(shape, code.subspan(offset))) shape.ending = BlockEnd::kPtwriteJump;
  return shape;
}

BlockShape ShapeCache::Get(const CodeBytes& code, ExecMode mode) {
  if (code.image == 0) return Disassemble(code.bytes, mode);
  const Place place{code.image << 2 | static_cast<unsigned>(mode), code.offset};
  {
    const std::lock_guard lock(mutex_);
    const Entry& entry = shapes_.Find(place);
    const std::size_t size = entry.shape.last_offset + entry.shape.last_length;
    if (!entry.empty() && size <= code.bytes.size()) return entry.shape;
  }
  const BlockShape shape = Disassemble(code.bytes, mode);
  // Where a block is cut depends on how much of the image is mapped.
  if (shape.ending == BlockEnd::kUnknown || shape.ending == BlockEnd::kPlain) return shape;
  const std::lock_guard lock(mutex_);
  if (shapes_.bytes() > max_bytes_) shapes_ = {};
  if (shapes_.Find(place).empty()) shapes_.Add({place, shape});
  return shape;
}

}  // namespace auxreel
