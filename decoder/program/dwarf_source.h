// Lines, functions and inlined calls from DWARF.
#pragma once

#include <memory>

#include "decoder/program/dwarf_files.h"
#include "decoder/program/source_info.h"

namespace auxreel {

// Null if the file has no unit with code.
std::unique_ptr<SourceInfo> ReadDwarfSource(const ElfFile& elf, const DwarfOrigin& origin,
                                            const SourceOptions& options);

}  // namespace auxreel
