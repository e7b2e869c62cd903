// An x86 instruction as text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "decoder/program/block_shape.h"

namespace auxreel {

struct Disassembly {
  std::size_t length = 0;
  std::string text;  // In AT&T syntax.
};

// The instruction that `code` starts with, which lies at `address`.
std::optional<Disassembly> DisassembleOne(ByteSpan code, ExecMode mode, std::uint64_t address);

}  // namespace auxreel
