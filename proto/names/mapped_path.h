// What the path in an MMAP record says of the memory that it maps.
#pragma once

#include <string_view>

#include "proto/record/sideband.h"

namespace auxreel {

inline constexpr std::string_view kVdsoName = "[vdso]";
inline constexpr std::string_view kKernelName = "[kernel.kallsyms]";

// Memory that may hold a program or a JIT's output: only its content tells.
inline bool IsMemoryFile(std::string_view path) { return path.starts_with("/memfd:"); }

bool HasNoFile(std::string_view path);

// Executable memory that the process itself has filled, as a JIT does.
bool IsAnonymousCode(const MmapRecord& record);

}  // namespace auxreel
