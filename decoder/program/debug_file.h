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

// The separate debug file of `elf`, which process `pid` knows as `path`: by its build id or its
// .gnu_debuglink, in the places where gdb looks. One from another build is passed over.
std::optional<DebugFile> FindDebugFile(FileOpener& opener, std::int32_t pid,
                                       const std::string& path, const ElfFile& elf);

}  // namespace auxreel
