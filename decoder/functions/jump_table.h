// Finds the targets of a compiled `switch`.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <tuple>

#include "decoder/functions/x86_instruction.h"

namespace auxreel {

struct JumpTable {
  std::uint64_t address = 0;
  std::uint64_t count = 0;
  bool relative = false;  // Its entries are 32-bit distances from `address`, and not pointers.
};

// Follows registers along one path through a function, far enough to tell where a `switch` jumps.
// A table counts only if the path has checked the index, for nothing else tells where it ends:
//
//   cmp $5,%eax; ja default        EAX is an index below 6
//   lea table(%rip),%rdx           RDX is an address
//   movslq (%rdx,%rax,4),%rax      RAX is an entry of that table
//   add %rdx,%rax; jmp *%rax       RAX is one of its targets
//
// A plain value, which is copied where the path forks.
class JumpTableTracker {
 public:
  // Any instruction but a conditional branch.
  void Pass(const X86Instruction& instruction);
  void PassBranch(const X86Instruction& branch, bool taken);

  [[nodiscard]] std::optional<JumpTable> TableOf(const X86Instruction& jump) const;

 private:
  struct Value {
    enum class Kind { kUnknown, kAddress, kIndex, kEntry, kTarget };
    Kind kind = Kind::kUnknown;
    JumpTable table;  // As much of it as the kind says.
  };

  // A register as the base with scale -1; or memory by base, index, scale and displacement.
  using Place =
      std::tuple<std::optional<std::size_t>, std::optional<std::size_t>, int, std::uint64_t>;
  struct Limit {
    Place place;
    std::uint64_t value = 0;
  };

  static Place PlaceOf(const X86Instruction& instruction, const ZydisDecodedOperand& operand);
  [[nodiscard]] Value In(ZydisRegister name) const;
  [[nodiscard]] Value Read(const X86Instruction& instruction,
                           const ZydisDecodedOperand& operand) const;
  [[nodiscard]] Value ResultOf(const X86Instruction& instruction) const;
  void Forget(std::size_t number);

  std::array<Value, 16> registers_;
  std::optional<Limit> compared_;         // With this number, and the flags still tell of it.
  std::optional<Limit> index_in_memory_;  // It is below this number.
};

}  // namespace auxreel
