// A unit's table of source files and lines (6.2).
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "decoder/dwarf/unit.h"

namespace auxreel::dwarf {

class LineTable {
 public:
  struct File {
    std::string path;  // Empty for number 0 before DWARF 5.
    ByteSpan md5;
  };

  // It holds up to the next one's address.
  struct Row {
    std::uint64_t address = 0;
    std::uint32_t file = 0;
    std::uint32_t line = 0;
    std::uint16_t column = 0;
    bool is_statement = false;
    bool ends_sequence = false;  // It only gives the end of the row before.
  };

  // Reads the header. The table is empty if the unit has none, or that is damaged.
  LineTable(const Unit& unit, Allowance& allowance);

  // By number.
  [[nodiscard]] std::vector<File> TakeFiles() { return std::move(files_); }

  // Runs the line program. Its sequences come by address, and only those that start within `code`:
  // a linker leaves the others behind when it drops their functions.
  [[nodiscard]] std::vector<Row> ReadRows(const AddressRange& code, Allowance& allowance) const;

 private:
  class Machine;

  void ReadOldFiles(Cursor& in, std::string_view folder, Allowance& allowance);
  void ReadFiles(Cursor& in, const Unit& unit, std::string_view folder, Allowance& allowance);

  Format format_;
  bool big_endian_ = false;
  std::uint8_t instruction_size_ = 1;
  bool starts_as_statement_ = true;
  std::int8_t line_base_ = 0;
  std::uint8_t line_range_ = 1;
  ByteSpan operand_counts_;  // Of the standard opcodes, from 1.
  ByteSpan program_;
  std::vector<File> files_;
};

}  // namespace auxreel::dwarf
