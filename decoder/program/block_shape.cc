#include "decoder/program/block_shape.h"

#include <string_view>

#include "decoder/program/instruction_cache.h"

namespace auxreel {
namespace {

std::int32_t DisplacementOf(const InstructionCache::Instruction& instruction,
                            const std::byte* end) {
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
  return shape.ending == BlockEnd::kJump && shape.displacement == std::ssize(kMarker) &&
         AsText(after).starts_with(kMarker);
}

}  // namespace

BlockShape Disassemble(ByteSpan code, ExecMode mode, unsigned limit) {
  thread_local InstructionCache known;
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

}  // namespace auxreel
