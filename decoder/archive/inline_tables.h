// Makes the tables of inlined calls that a capture carries in place of DWARF, and keeps them for
// the next snapshot. Owned by one thread.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "decoder/program/embedded_format.h"
#include "decoder/program/image_store.h"
#include "decoder/program/per_image.h"

namespace auxreel {

class InlineTables {
 public:
  struct Table {
    std::vector<embedded::PackedPiece> pieces;  // None if the image has no DWARF.
    std::uint64_t size = 0;
    std::string lack;  // Why it is not whole, if it is not.

    [[nodiscard]] std::size_t bytes() const { return size; }
  };

  // No more of one image's DWARF is read than `max_dwarf_bytes`, or the store's limit.
  explicit InlineTables(ImageStore& images, std::uint64_t max_dwarf_bytes = UINT64_MAX);

  // Valid until the next call.
  const Table& Of(const Image& image);

  // The same, or null if it would take more than a few milliseconds.
  const Table* IfQuick(const Image& image);

 private:
  [[nodiscard]] std::unique_ptr<Table> Make(const Image& image, std::uint64_t max_bytes) const;

  ImageStore& images_;
  const std::uint64_t max_dwarf_bytes_;
  PerImage<Table> tables_;
};

}  // namespace auxreel
