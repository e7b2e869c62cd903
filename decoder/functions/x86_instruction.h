#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include <Zydis/Zydis.h>

#include "base/bytes.h"

namespace auxreel {

// An instruction with its operands, for following the code of a file. A plain value.
struct X86Instruction {
  enum class Kind {
    kPlain,
    kReturn,
    kJump,
    kBranch,  // It may also fall through.
    kCall,    // Or a system call.
    kStop,    // A trap, or a far branch: nothing follows from it.
  };

  // Nothing if `code` does not start with a whole instruction.
  static std::optional<X86Instruction> Decode(ByteSpan code, std::uint64_t address, bool is_64_bit);

  [[nodiscard]] Kind kind() const;
  [[nodiscard]] std::uint64_t end() const { return address + info.length; }

  // Of a direct branch.
  [[nodiscard]] std::optional<std::uint64_t> Target() const;

  // The implicit ones too.
  [[nodiscard]] std::span<const ZydisDecodedOperand> Operands() const {
    return std::span(operands).first(info.operand_count);
  }

  // What a memory operand points at, or indexes from, where no register but RIP is its base.
  [[nodiscard]] std::optional<std::uint64_t> AddressIn(const ZydisDecodedOperand& operand) const;

  [[nodiscard]] bool WritesStackPointer() const;

  // Whether the kernel takes a uprobe here, and then does what the instruction would have done.
  [[nodiscard]] bool BearsProbe() const;

  std::uint64_t address = 0;
  ZydisDecodedInstruction info;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
};

// The general register that `part` is a part of, from 0 for RAX to 15.
std::optional<std::size_t> RegisterNumber(ZydisRegister part);

inline constexpr std::size_t kStackPointerNumber = 4;

}  // namespace auxreel
