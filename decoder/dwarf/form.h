// The encodings of attribute values (7.5.6).
#pragma once

#include <cstdint>

#include "decoder/dwarf/cursor.h"

namespace auxreel::dwarf {

// From the header of a unit or of a line table.
struct Format {
  std::uint16_t version = 0;
  std::uint8_t offset_size = 4;
  std::uint8_t address_size = 8;
};

// As it is stored. Its Unit turns an index or an offset into a string, an address or an entry.
struct FormValue {
  std::uint64_t form = 0;           // Zero for an attribute that is not there.
  std::uint64_t number = 0;         // For a block or a string that lies in place, its size.
  const std::byte* data = nullptr;  // And its bytes.

  explicit operator bool() const { return form != 0; }
};

// An unknown form invalidates the cursor, since its size is unknown too.
FormValue ReadForm(Cursor& in, std::uint64_t form, const Format& format);

}  // namespace auxreel::dwarf
