// Finds what there is to know of a program's source.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "decoder/program/source_info.h"
#include "proto/event/file_opener.h"

namespace auxreel {

struct SourceOptions {
  bool own_dwarf = true;  // Without it, only that of a debug file is read.
  bool lines = true;      // Without them it is quicker, and knows no files.
  std::uint64_t max_bytes = UINT64_MAX;

  // Hears why a part is missing, with the remedy. That may show only when the part is asked for.
  std::function<void(const std::string& why)> notice = [](const std::string& /*why*/) {};
};

// For an open ELF file that process `pid` knows as `path`: from the file itself, or else from its
// debug file. Null if there is nothing. `opener` must outlive the result, and `fd` need not.
std::unique_ptr<SourceInfo> ReadSourceInfo(int fd, FileOpener& opener, std::int32_t pid,
                                           const std::string& path,
                                           const SourceOptions& options = {});

// Whether the compiler has also copied the function at `address` into a caller.
bool IsAlsoInlined(SourceInfo& source, std::uint64_t address);

}  // namespace auxreel
