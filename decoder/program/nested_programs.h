// Finds ELF files that lie whole inside another file, and are mapped straight from there: libraries
// in an uncompressed archive, or one that is appended to a program. Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/unique_fd.h"
#include "decoder/program/elf_file.h"

namespace auxreel {

// Of one outer file, which is searched as far as it is asked about.
class NestedPrograms {
 public:
  static constexpr std::uint64_t kMaxOffset = std::uint64_t{4} << 30;
  static constexpr std::uint64_t kMaxSize = 256 << 20;

  explicit NestedPrograms(int fd);

  // Whether the code at `offset` is the outer file's own, as nearly all code is.
  [[nodiscard]] bool IsOwnCode(std::uint64_t offset) const;

  // The 64-bit ELF file around `offset`.
  std::optional<Extent> Find(int fd, std::uint64_t offset);

  // libelf reads only from the start of a file, so this gives one in memory.
  static Result<UniqueFd> Extract(int fd, const Extent& program);

 private:
  std::vector<Extent> own_code_;
  std::vector<Extent> found_;  // By offset.
  std::uint64_t next_page_;
};

}  // namespace auxreel
