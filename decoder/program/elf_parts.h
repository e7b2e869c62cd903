// The parts of an ELF file that a recording carries. Data and DWARF are never among them.
#pragma once

#include <cstdint>
#include <vector>

#include "decoder/program/elf_file.h"

namespace auxreel {

struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};
inline constexpr Extent kWholeFile{0, UINT64_MAX};

std::vector<Extent> HeadersOf(const ElfFile& elf);

// Each of these has the headers too.
std::vector<Extent> PartsForNames(const ElfFile& elf);
std::vector<Extent> PartsForUnwinding(const ElfFile& elf);
std::vector<Extent> PartsForDecoding(const ElfFile& elf);  // With those for the other two.

}  // namespace auxreel
