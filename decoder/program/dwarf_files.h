// A program's DWARF in memory, from all the files that it is spread over: its own, the one that dwz
// shares between programs, and those of -gsplit-dwarf. Not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "decoder/dwarf/unit.h"
#include "decoder/program/elf_file.h"
#include "decoder/program/read_source_info.h"

namespace auxreel {

// Where the other files are looked for.
struct DwarfOrigin {
  FileOpener& opener;
  std::int32_t pid = -1;
  std::string program;
  std::string path;  // Of the file with the DWARF: the program, or its debug file.
};

class DwarfFiles {
 public:
  DwarfFiles(const ElfFile& elf, DwarfOrigin origin, SourceOptions options);
  DwarfFiles(const DwarfFiles&) = delete;
  DwarfFiles& operator=(const DwarfFiles&) = delete;

  [[nodiscard]] const std::deque<dwarf::Unit>& units() const { return own_->units(); }

  // The unit with the entries of one of those: itself, unless it is the skeleton of one that is
  // found.
  const dwarf::Unit& EntriesOf(const dwarf::Unit& unit);

  // For all that is built from the units too. Call NoticeIfExceeded() afterwards.
  [[nodiscard]] dwarf::Allowance& allowance() { return allowance_; }
  void NoticeIfExceeded();

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  dwarf::Sections ReadSections(const ElfFile& elf, std::string_view suffix);
  const dwarf::UnitList* ReadCommon(const ElfFile& elf);
  void ReadSplitFile(const std::string& path);
  void AddSplitUnits(const dwarf::Sections& sections);
  void Grant(std::uint64_t bytes);

  const DwarfOrigin origin_;
  const SourceOptions options_;
  std::uint64_t granted_ = 0;
  dwarf::Allowance allowance_{0};
  bool told_of_size_ = false;
  bool told_of_split_ = false;

  std::deque<Bytes> contents_;
  std::size_t bytes_ = 0;
  std::deque<dwarf::UnitList> lists_;
  dwarf::UnitList* own_ = nullptr;

  std::set<std::string> tried_;
  std::map<std::uint64_t, dwarf::Sections> packaged_;  // By id, as the next.
  std::map<std::uint64_t, dwarf::Unit*> split_;
};

}  // namespace auxreel
