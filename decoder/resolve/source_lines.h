// From an address in a process to its file, its line and the calls that were inlined there.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "decoder/program/elf_file.h"
#include "decoder/program/per_image.h"
#include "decoder/program/source_info.h"
#include "decoder/trace/task_table.h"

namespace auxreel {

// A place in the source. Its text is untrusted.
struct SourceFrame {
  std::string inlined_function;  // Empty for the function that the symbol table names.
  std::string file;
  unsigned line = 0;
};

struct ImageSource {
  std::unique_ptr<SourceInfo> info;  // Null if nothing is known.
  LoadSegments segments;             // From the image's offsets to the addresses of `info`.
};

// Reads an image's debugging information when its first address is asked for: from the program,
// from its debug file, or else the inlined calls that a capture carries. Owned by the thread that
// writes the table. Results are valid until the next call.
class SourceLines {
 public:
  explicit SourceLines(const TaskTable& tasks);
  ~SourceLines();

  // Innermost first: each frame is at its call of the one before. Empty if no line is known.
  // For a return address, pass one less.
  std::span<const SourceFrame> At(std::int32_t pid, std::uint64_t address);
  std::span<const SourceFrame> At(const Image& image, std::uint64_t offset);

  // With the addresses of the process. Nothing if the code has no debugging information. Its
  // scopes may lack their places.
  std::optional<ScopeRange> ScopeAt(std::int32_t pid, std::uint64_t address);

  const ImageSource& Of(const Image& image);

 private:
  class File;

  File& FileOf(const Image& image, bool nested);
  const ImageSource& ScopesOf(const Image& image, bool nested);

  const TaskTable& tasks_;
  PerImage<File> files_;
  PerImage<File> carried_;  // Only inlined calls.
};

// As a frame shows it: demangled, without arguments, and never empty.
std::string ShownNameOf(const SourceScope& scope);

}  // namespace auxreel
