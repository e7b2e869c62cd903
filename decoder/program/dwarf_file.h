#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include <elfutils/libdw.h>

#include "decoder/program/elf_file.h"
#include "proto/event/file_opener.h"

namespace auxreel {

// The DWARF of one file, read into memory. Not thread-safe.
class DwarfFile {
 public:
  // Null if the file has none, or more than the limit of a section in all. `opener` finds the file
  // of common parts that dwz makes, as process `pid` would.
  static std::unique_ptr<DwarfFile> Read(int fd, FileOpener& opener, std::int32_t pid);

  explicit DwarfFile(ElfFile elf) : elf_(std::move(elf)) {}

  [[nodiscard]] Dwarf* handle() const { return dwarf_.get(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  // Whether a string that libdw found in a unit runs off the end of the section.
  [[nodiscard]] bool IsCutShort(const char* text) const;

 private:
  static std::unique_ptr<DwarfFile> ReadAlone(int fd);

  ElfFile elf_;
  std::unique_ptr<DwarfFile> common_;
  std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf_{nullptr, &dwarf_end};
  std::vector<std::string_view> units_;  // The sections that hold them.
  std::size_t bytes_ = 0;
};

// Whether the compiler has also copied the function that starts at `address` into a caller. That
// shows only within the function's own compilation unit.
bool IsAlsoInlined(const DwarfFile& dwarf, std::uint64_t address);

}  // namespace auxreel
