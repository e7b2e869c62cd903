// Finds the file that holds a stripped program's symbols and DWARF.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "decoder/program/elf_file.h"
#include "proto/event/file_opener.h"

namespace auxreel {

inline constexpr std::string_view kDebugByBuildId = "/usr/lib/debug/.build-id/";

std::string DebugPathOf(const BuildId& id);

struct DebugFile {
  std::string path;
  UniqueFd fd;
};

// A debug file may have been stripped of its DWARF, and a recording's copy of one always is.
enum class DebugContent { kSymbols, kDwarf };

// The separate debug file of `elf`, which process `pid` knows as `path`: by its build id or its
// .gnu_debuglink, in the places where gdb looks, and last from the opener's debug server. One from
// another build is passed over.
std::optional<DebugFile> FindDebugFile(FileOpener& opener, std::int32_t pid,
                                       const std::string& path, const ElfFile& elf,
                                       DebugContent wanted = DebugContent::kSymbols);

// The file of common parts that dwz has split off `elf`, which is at `path`. Nothing if it names
// none, and an error if that is not to be had.
Result<std::optional<UniqueFd>> FindCommonDebugFile(FileOpener& opener, std::int32_t pid,
                                                    const std::string& path, const ElfFile& elf);

// Whether the content of .debug_info is there, and not only its header.
bool HasDwarf(const ElfFile& elf);

}  // namespace auxreel
