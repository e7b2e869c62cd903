// Reads the source of a program, but only if it is the one that was compiled: counts beside other
// text would be worse than none.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "decoder/program/image_store.h"
#include "decoder/program/source_info.h"

namespace auxreel {

using FileDate = std::chrono::nanoseconds;  // Since 1970.

struct SourceSearch {
  // Where the sources are, if not at the paths that the compiler noted. Whoever names it answers
  // for their dates, which a copy or a checkout does not keep.
  std::string folder;
  std::optional<FileDate> recorded;  // When the recording was last written to.
};

// The debugging information says that a token starts here.
struct TokenPosition {
  std::uint32_t line = 0;
  std::uint16_t column = 0;  // From 1, or 0 if it is not known.
};

// Without "." and "..", so that a header has one name however it was included.
std::string PlainPath(const std::string& path);

// Nothing if the path is no regular file.
std::optional<FileDate> DateOfFile(const std::string& path);

// The latest that a program can have been built.
std::optional<FileDate> BuiltBy(ImageStore& images, const Image& image, const SourceSearch& search);

// Its lines, without their ends. The error is a sentence for the user, and names the file.
Result<std::vector<std::string>> ReadSource(const SourceFile& file, const SourceSearch& search,
                                            std::optional<FileDate> built,
                                            std::span<const TokenPosition> tokens);

}  // namespace auxreel
