#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "decoder/code/embedded_format.h"
#include "proto/perfdata/attachment.h"

namespace auxreel {

// The files that a capture carries. Their bytes stay in the capture until they are extracted.
// Immutable.
class EmbeddedFiles {
 public:
  struct File {
    embedded::EmbeddedHeader header;
    std::uint64_t size = 0;
    std::vector<std::pair<embedded::Piece, Attachment>> pieces;
    bool past_limit = false;  // All the files together are.
  };

  // Leaves out a file that the capture was cut short in.
  explicit EmbeddedFiles(std::span<const Attachment> attachments);

  // In the order of writing.
  [[nodiscard]] std::vector<const File*> Find(embedded::Role role, std::string_view path) const;

  // To a file in memory.
  static Result<UniqueFd> Extract(const File& file);

 private:
  std::multimap<std::string, File, std::less<>> files_;  // By path.
};

}  // namespace auxreel
