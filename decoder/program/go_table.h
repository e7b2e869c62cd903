// The table by which a Go program's runtime walks its own stacks: the functions, and for each
// address its frame size, file, line and inlined calls. Stripping leaves it in, as .gopclntab.
//
// The layout is that of runtime/symtab.go in Go's source, and has had four versions. All are read,
// from little-endian files.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "decoder/program/elf_file.h"
#include "decoder/program/symbol_table.h"

namespace auxreel {

// Addresses are as linked, and text is untrusted. Immutable, and needs the file no further.
class GoTable {
 public:
  struct Function {
    std::uint64_t start = 0;
    std::uint64_t end = 0;  // Where the next one starts, so with the padding.
    std::string_view name;
    std::uint64_t record = 0;  // Its place in the table.
  };

  // What the table has for each address of a function.
  enum class Column {
    kFrameSize,    // How far the stack pointer is below the return address.
    kFile,         // For FileName().
    kLine,         // Both are those of the innermost inlined call.
    kInlinedCall,  // For InlinedCallOf(); -1 in the function's own code.
  };

  // A value that holds from the end of the step before.
  struct Step {
    std::uint64_t end = 0;
    std::int32_t value = 0;
  };

  struct InlinedCall {
    std::string_view name;
    std::uint64_t site = 0;        // An address of the caller's, on the line of the call.
    std::uint32_t first_line = 0;  // Of the callee's source. 0 before Go 1.20.
  };

  // Nothing for a file that is not Go's, which costs a look at the names of its sections.
  static std::optional<GoTable> Read(const ElfFile& elf);

  // By address.
  [[nodiscard]] std::size_t size() const { return count_; }
  [[nodiscard]] Function operator[](std::size_t index) const;
  [[nodiscard]] std::optional<Function> Find(std::uint64_t address) const;

  // From the function's start on. None if it lacks the column.
  [[nodiscard]] std::vector<Step> Steps(const Function& function, Column column) const;
  [[nodiscard]] std::optional<std::int32_t> ValueAt(const Function& function, Column column,
                                                    std::uint64_t address) const;

  [[nodiscard]] std::string_view FileName(const Function& function, std::int32_t file) const;
  [[nodiscard]] std::optional<InlinedCall> InlinedCallOf(const Function& function,
                                                         std::int32_t index) const;
  [[nodiscard]] std::uint32_t FirstLineOf(const Function& function) const;  // 0 before Go 1.20.

  // As opposed to compiled, by Go's compiler or as a wrapper that the toolchain has made.
  [[nodiscard]] bool IsAssembly(const Function& function) const;

  // Whether some function has a call of `name` inlined.
  [[nodiscard]] bool IsInlined(std::string_view name) const;

  // Under the names that the linker would have given them.
  void AddFunctionsTo(SymbolTable& symbols) const;

  // All that Read() reads beside the headers and the relocations.
  [[nodiscard]] const std::vector<Extent>& parts() const { return parts_; }

  [[nodiscard]] std::size_t bytes() const { return table_.size() + inline_trees_.size(); }

 private:
  class Loader;

  // By the first release of Go that has it.
  enum class Version { k102, k116, k118, k120 };

  // The 32-bit fields of a function's record, after its start address.
  enum class Field {
    kName = 0,
    kFrameSizes = 3,
    kFiles,
    kLines,
    kColumnCount,
    kUnit,       // From Go 1.16.
    kFirstLine,  // From Go 1.20.
  };

  // These give zero, or no text, for a place outside the table.
  [[nodiscard]] std::uint64_t Number(std::uint64_t at, std::size_t size) const;
  [[nodiscard]] std::string_view Text(std::uint64_t at) const;
  [[nodiscard]] std::uint32_t FieldOf(const Function& function, Field field) const;

  [[nodiscard]] std::size_t address_size() const {
    return version_ >= Version::k118 ? sizeof(std::uint32_t) : word_size_;
  }
  [[nodiscard]] std::size_t inlined_call_size() const {
    return version_ >= Version::k120 ? 16 : 20;
  }
  [[nodiscard]] std::uint64_t StartOf(std::size_t index) const;
  [[nodiscard]] std::uint64_t ColumnsOf(const Function& function) const;
  [[nodiscard]] std::optional<std::uint64_t> InlineTreeOf(const Function& function) const;
  [[nodiscard]] std::string_view OwnFile(const Function& function) const;

  Bytes table_;
  Version version_ = Version::k102;
  std::size_t word_size_ = 0;
  std::uint64_t instruction_unit_ = 0;
  std::size_t count_ = 0;
  std::uint64_t text_ = 0;  // What addresses count from.

  // Places in `table_`: of the sorted list of functions, and those that its offsets count from.
  std::uint64_t index_ = 0;
  std::uint64_t records_ = 0;
  std::uint64_t names_ = 0;
  std::uint64_t units_ = 0;
  std::uint64_t files_ = 0;
  std::uint64_t columns_ = 0;

  // The inlined calls lie outside the table, among the functions' other data.
  std::optional<std::uint64_t> function_data_;  // What their addresses count from, if it is known.
  std::uint64_t inline_trees_address_ = 0;
  Bytes inline_trees_;

  std::vector<Extent> parts_;
};

// Adds those of a Go program, unless `symbols` has them from a symbol table.
void AddGoFunctions(const ElfFile& elf, SymbolTable& symbols);

// Whether `name` is an instance of the generic function that `wanted` names, without its brackets
// or with "[...]": "main.Map[go.shape.int]" is one of "main.Map".
bool IsGoInstanceOf(std::string_view name, std::string_view wanted);

// Of steps in the order of their addresses, the one that holds `address`. Null past the last.
const GoTable::Step* StepAt(const std::vector<GoTable::Step>& steps, std::uint64_t address);

}  // namespace auxreel
