// A run of instructions that Valgrind translated together. Only the last can be a branch.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "kernel-iface/emulator/tool_abi.h"

namespace auxreel::emulator {

struct Block {
  // The common ones come first.
  enum class Ending : std::uint8_t {
    kNone = 0,
    kConditional = 1,
    kJump,
    kCall,
    kReturn,
    kIndirectJump,
    kIndirectCall,
    kCallToNext,
    kFarJump,
    kFarCall,
    kFarReturn,
    kInterruptReturn,
    kSyscall,
    kInterrupt,
  };

  // Nothing if the message does not fit its bytes. It finds the ending by itself, deliberately not
  // with the decoder's disassembler.
  static std::optional<Block> Parse(const BlockMessage& message, ByteSpan code);

  [[nodiscard]] std::uint64_t end() const { return start + size; }
  [[nodiscard]] std::uint64_t last() const { return end() - LengthOf(count - 1U); }
  [[nodiscard]] std::uint64_t target() const {
    return end() + static_cast<std::uint64_t>(std::int64_t{displacement});
  }

  [[nodiscard]] unsigned LengthOf(unsigned index) const {
    return (lengths[index / 2] >> (index % 2 * 4)) & 0xfU;
  }

  // How many instructions come before `address`, if one of them starts there.
  [[nodiscard]] std::optional<unsigned> InstructionsBefore(std::uint64_t address) const;

  std::uint64_t start = 0;
  std::int32_t displacement = 0;  // Of a direct branch. With no ending, back to last().
  std::uint16_t size = 0;
  std::uint8_t count = 0;  // Of instructions. Zero: there is no such block.
  Ending ending = Ending::kNone;
  std::array<std::uint8_t, kMaxBlockInstructions / 2> lengths{};  // Four bits each.
};

static_assert(sizeof(Block) == 32, "one is read for each block that runs");

}  // namespace auxreel::emulator
