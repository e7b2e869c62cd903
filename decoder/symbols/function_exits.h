#pragma once

#include <cstdint>
#include <vector>

#include "decoder/symbols/elf_symbols.h"
#include "decoder/symbols/find_function.h"

// Where calls of a function end. A probe in the middle of an instruction would break the program,
// so every offset here was reached by disassembling from the start of a function.
namespace auxreel {

struct FunctionExits {
  std::vector<std::uint64_t> returns;  // File offsets of its `ret` instructions.

  // It may also leave by a jump: a tail call, or into a part that the compiler moved away.
  bool may_jump_out = false;
};

FunctionExits FindExits(int file, const ElfFunction& function);

// The file offsets of the instructions that follow the file's own direct calls of `function`.
std::vector<std::uint64_t> FindReturnSites(int file, const ElfSymbols& symbols,
                                           const ElfFunction& function);

}  // namespace auxreel
