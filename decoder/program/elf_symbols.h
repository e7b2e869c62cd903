// Reads an ELF file's symbols into tables.
#pragma once

#include <cstdint>
#include <string>

#include "decoder/program/elf_file.h"
#include "decoder/program/symbol_table.h"
#include "proto/event/file_opener.h"

namespace auxreel {

struct ElfSymbols {
  SymbolTable table;  // All three are by linked address.
  SymbolTable stubs;
  SymbolTable got_slots;  // Named after what the dynamic linker puts there.
  LoadSegments segments;
};

// The symbols and PLT stubs of an open file, which process `pid` knows as `path`. Those of a
// stripped file come from its debug file, or else from .dynsym and .gnu_debugdata.
Result<ElfSymbols> ReadElfSymbols(int fd, FileOpener& opener, std::int32_t pid,
                                  const std::string& path);

}  // namespace auxreel
