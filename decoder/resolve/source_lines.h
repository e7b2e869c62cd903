// From an address in a process to its file and line.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "decoder/program/per_image.h"
#include "decoder/trace/task_table.h"

namespace auxreel {

// A place in the source. Its text is untrusted.
struct SourceFrame {
  std::string inlined_function;  // Empty for the function that the symbol table names.
  std::string file;
  unsigned line = 0;
};

// Files, lines and inlined calls from DWARF, in the program or in its debug file, which is read
// when the first address is asked for. Owned by the thread that writes the table.
class SourceLines {
 public:
  explicit SourceLines(const TaskTable& tasks);
  ~SourceLines();

  // Innermost first: each frame is at its call of the one before. Empty if nothing is known.
  // For a return address, pass one less. Valid until the next call.
  std::span<const SourceFrame> At(std::int32_t pid, std::uint64_t address);

 private:
  class File;

  const TaskTable& tasks_;
  PerImage<File> files_;
};

}  // namespace auxreel
