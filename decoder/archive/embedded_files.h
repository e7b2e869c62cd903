#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "decoder/program/embedded_format.h"
#include "proto/perfdata/attachment.h"

namespace auxreel {

// The files that a capture carries. Their bytes stay in the capture until they are extracted.
// Not thread-safe.
class EmbeddedFiles {
 public:
  struct File {
    embedded::EmbeddedHeader header;
    std::uint64_t size = 0;
    std::vector<std::pair<embedded::Piece, Attachment>> pieces;
    bool past_limit = false;   // All the files together are.
    std::uint32_t number = 0;  // Of the file that has the pieces.
  };

  // Passes over all but code.
  void Add(const Attachment& attachment);

  // In the order of writing. Leaves out a file that the capture was cut short in.
  [[nodiscard]] std::vector<File> Find(embedded::Role role, std::string_view path) const;

  // To a file in memory.
  static Result<UniqueFd> Extract(const File& file);

 private:
  struct Draft {
    File file;
    std::optional<std::size_t> sealed_pieces;
    std::optional<std::uint32_t> same_as;
  };

  std::map<std::uint32_t, Draft> drafts_;                         // By number.
  std::multimap<std::string, std::uint32_t, std::less<>> paths_;  // To numbers.
  std::uint64_t packed_ = 0;
  std::uint64_t unpacked_ = 0;
};

}  // namespace auxreel
