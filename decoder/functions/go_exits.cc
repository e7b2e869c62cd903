#include "decoder/functions/go_exits.h"

#include "decoder/functions/x86_instruction.h"

namespace auxreel {

std::optional<GoExits> FindGoExits(ByteSpan code, std::uint64_t offset) {
  using Kind = X86Instruction::Kind;
  GoExits found;
  FunctionExits& exits = found.exits;
  for (std::size_t at = 0; at < code.size();) {
    const auto instruction = X86Instruction::Decode(code.subspan(at), offset + at, true);
    if (!instruction) return std::nullopt;
    at += instruction->info.length;
    const Kind kind = instruction->kind();
    const auto target = instruction->Target();
    if (kind == Kind::kPlain && !found.entry && instruction->WritesStackPointer()) {
      found.entry = instruction->address;
    } else if (kind == Kind::kReturn) {
      exits.returns.push_back(instruction->address);
    } else if (kind == Kind::kCall) {
      exits.calls_others = true;
    } else if ((kind == Kind::kJump || kind == Kind::kBranch) && target) {
      exits.may_end_elsewhere |= *target - offset >= code.size();
      exits.loops_to_entry |= *target == offset && !found.entry;
    } else if (kind == Kind::kJump) {
      // A `switch` jumps straight through its table in memory.
      exits.may_end_elsewhere |= instruction->operands[0].type != ZYDIS_OPERAND_TYPE_MEMORY;
    }
  }
  return found;
}

}  // namespace auxreel
