#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"

namespace auxreel::emulator {

// Instructions that qemu translated together. Only the last can be a branch.
struct Block {
  enum class Ending : std::uint8_t {
    kNone,
    kConditional,
    kJump,
    kCall,
    kIndirectJump,
    kIndirectCall,
    kReturn,
    kFarJump,
    kFarCall,
    kFarReturn,
    kInterruptReturn,
    kSyscall,
    kInterrupt,
  };

  // Sets `ending` and `target` from the bytes of the instruction at `last`. Deliberately not the
  // decoder's disassembler.
  void Classify(ByteSpan instruction);

  // How many instructions come before `address`, if one of them starts there.
  [[nodiscard]] std::optional<std::uint64_t> InstructionsBefore(std::uint64_t address) const;

  friend auto operator<=>(const Block&, const Block&) = default;

  std::uint64_t start = 0;
  std::uint64_t last = 0;
  std::uint64_t end = 0;
  std::uint64_t target = 0;  // Of a direct branch.
  Ending ending = Ending::kNone;
  std::vector<std::uint8_t> lengths;
};

}  // namespace auxreel::emulator
