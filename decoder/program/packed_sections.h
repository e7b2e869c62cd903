// Reads the sections of an ELF file that may be compressed.
#pragma once

#include <cstdint>

#include "base/unique_fd.h"
#include "decoder/dwarf/allowance.h"
#include "decoder/program/elf_file.h"

namespace auxreel {

// Of a section as it is, or with SHF_COMPRESSED and zlib or zstd, or as an older ".zdebug_" one.
std::uint64_t UnpackedSize(const ElfFile& elf, const ElfFile::Section& section);

// Empty if it is damaged, or more than is allowed.
Bytes ReadSection(const ElfFile& elf, const ElfFile::Section& section, dwarf::Allowance& allowance);

// Fedora and its kin keep the names of a stripped program's local functions in .gnu_debugdata: an
// ELF file of its own, packed by xz (GDB's manual, "MiniDebugInfo").
Result<UniqueFd> UnpackMiniDebugInfo(const ElfFile& elf);

}  // namespace auxreel
