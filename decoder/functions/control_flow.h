#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "decoder/functions/x86_instruction.h"
#include "decoder/program/elf_symbols.h"

// Tells a function's instructions from the data that may lie between them, by following its
// branches from the entry. What cannot be reached that way is not taken for code. Addresses are as
// linked.
namespace auxreel {

struct ControlFlow {
  struct Step {
    std::uint64_t end = 0;
    X86Instruction::Kind kind = X86Instruction::Kind::kPlain;
    std::optional<std::uint64_t> target;
    bool bears_probe = false;
  };
  std::map<std::uint64_t, Step>
      steps;  // By address. They include the cold part, and never overlap.

  // A call may end at none of these steps: after a tail call, or in code that was not reached.
  bool may_end_elsewhere = false;
};

// Follows the functions of one x86 file. Owned by one thread.
class CodeFollower {
 public:
  // Whether the file has call frame information for an offset, as it has for compiled code.
  using HasFrameRule = std::function<bool(std::uint64_t offset)>;

  CodeFollower(int file, const ElfSymbols& symbols, HasFrameRule has_frame_rule);

  ControlFlow Follow(std::uint64_t start, std::uint64_t size, bool into_callees = true);

  // Nothing outside the executable segments, or in a file for another machine.
  [[nodiscard]] std::optional<X86Instruction> InstructionAt(std::uint64_t address) const;

  [[nodiscard]] bool IsCompiled(std::uint64_t address) const;

  // Whether a symbol starts there, or after the padding there.
  [[nodiscard]] bool IsLabelled(std::uint64_t address) const;

 private:
  class Walk;
  enum class Returns { kNever, kUnknown, kYes };

  [[nodiscard]] Bytes ReadCode(std::uint64_t address, std::uint64_t size) const;
  [[nodiscard]] bool IsNamedAsNeverReturning(std::uint64_t address) const;
  [[nodiscard]] bool TakesItsReturnAddress(std::uint64_t address) const;
  Returns Judge(std::uint64_t callee);

  const int file_;
  const ElfSymbols& symbols_;
  const HasFrameRule has_frame_rule_;
  GElf_Ehdr header_{};
  std::map<std::uint64_t, Returns> callees_;
};

}  // namespace auxreel
