#pragma once

#include <cstdint>

#include "base/bytes.h"

// The classes of instructions that matter to PT. Deliberately not the decoder's disassembler.
namespace auxreel::virtual_pt {

enum class Kind : std::uint8_t {
  kPlain,

  // What QEMU does for these is amended, whether or not the CPU traces.
  kCpuid,
  kRdmsr,
  kWrmsr,
  kRdpmc,
  kPtwrite,

  kWriteCr3,

  // SDM vol. 3C, "Change of Flow Instruction (COFI) Tracing".
  kConditional,
  kJump,
  kCall,
  kIndirectJump,
  kIndirectCall,
  kReturn,
  kFar,
  kInterrupt,  // Or an exception: no instruction, but a transfer all the same.
};

constexpr bool IsAmended(Kind kind) { return kind >= Kind::kCpuid && kind <= Kind::kPtwrite; }

// One word, so that translated code can hand it over. QEMU runs a block at every address where its
// page is mapped, so this holds no address.
struct Instruction {
  std::uint32_t offset = 0;  // In its block.
  Kind kind = Kind::kPlain;
  std::uint8_t size = 0;
  std::uint8_t operand = 0;       // Of PTWRITE: the register,
  std::uint8_t operand_size = 0;  // and how many of its bytes.
};

Instruction Classify(ByteSpan bytes);

}  // namespace auxreel::virtual_pt
