// Disassembles one basic block into what the PT decoder needs of it.
#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace auxreel {

// As a MODE.Exec packet numbers them.
enum class ExecMode : std::uint8_t { k16, k64, k32 };

// What the last instruction of a block is.
enum class BlockEnd : std::uint8_t {
  kUnknown,     // The block has not been disassembled, or has no code.
  kPlain,       // No branch: the block was cut at a limit, or where the code ends.
  kPageSwitch,  // A move to CR3. It is no branch either, but a CR3 filter ends the trace there.
  kJump,
  kPtwriteJump,  // A jump over the marker that announces an emulated PTWRITE.
  kCall,
  kConditional,
  kIndirectJump,
  kIndirectCall,
  kReturn,
  kFar,  // System calls, interrupts, their returns, and the like.
};

// Straight-line code up to and including a branch. It does not depend on where the code is mapped.
struct BlockShape {
  std::int32_t displacement = 0;  // Of a direct branch.
  std::uint16_t last_offset = 0;  // From the first instruction to the last.
  std::uint16_t flags = 0;        // The last instruction's, as a branch event has them.
  std::uint8_t instructions = 0;
  std::uint8_t first_length = 0;
  std::uint8_t last_length = 0;
  BlockEnd ending = BlockEnd::kUnknown;
};

inline constexpr unsigned kMaxBlockInstructions = 128;

// The block that `code` starts with; its ending is kUnknown if no instruction does.
BlockShape Disassemble(ByteSpan code, ExecMode mode, unsigned limit = kMaxBlockInstructions);

}  // namespace auxreel
