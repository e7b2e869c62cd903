// DWARF's ways to write numbers and lengths.
//
// This folder reads the parts of DWARF 2 to 5 that name code and unwind stacks. It takes bytes,
// opens no file, and trusts nothing: time and memory are bounded by the input and an Allowance.
// Section numbers in comments are those of DWARF 5.
#pragma once

#include <cstdint>

#include "base/byte_cursor.h"

namespace auxreel::dwarf {

class Cursor : public ByteCursor {
 public:
  // A cursor that starts past the end is not ok().
  explicit Cursor(ByteSpan bytes, bool big_endian = false, std::uint64_t offset = 0)
      : ByteCursor(bytes, big_endian), start_(bytes.data()), big_endian_(big_endian) {
    Skip(offset);
  }

  // Meaningless once it is not ok().
  [[nodiscard]] std::uint64_t offset() const {
    return ok() ? static_cast<std::uint64_t>(rest().data() - start_) : 0;
  }

  std::uint8_t Byte() { return Read<std::uint8_t>(); }

  // Of 1, 2, 4 or 8 bytes.
  std::uint64_t Fixed(std::uint64_t size) {
    if (size == 4) return Read<std::uint32_t>();
    if (size == 8) return Read<std::uint64_t>();
    if (size == 2) return Read<std::uint16_t>();
    if (size != 1) Invalidate();
    return Byte();
  }

  std::uint64_t ThreeBytes() {
    const std::uint64_t first = Byte();
    const std::uint64_t others = Read<std::uint16_t>();
    return big_endian_ ? first << 16 | others : others << 8 | first;
  }

  // LEB128 (7.6).
  std::uint64_t Unsigned() { return Leb128(false); }
  std::int64_t Signed() { return static_cast<std::int64_t>(Leb128(true)); }

  // What follows an initial length (7.4), which also tells whether offsets have 4 bytes or 8.
  struct Contribution {
    ByteSpan body;
    std::uint8_t offset_size = 4;
  };
  Contribution TakeContribution() {
    const auto length = Read<std::uint32_t>();
    if (length != UINT32_MAX) return {Take(length), 4};
    return {Take(Read<std::uint64_t>()), 8};
  }

 private:
  std::uint64_t Leb128(bool has_sign) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const std::uint8_t byte = Byte();
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if ((byte & 0x80) != 0) continue;
      const bool negative = has_sign && (byte & 0x40) != 0 && shift + 7 < 64;
      return negative ? value | UINT64_MAX << (shift + 7) : value;
    }
    Invalidate();
    return 0;
  }

  const std::byte* start_;
  bool big_endian_;
};

}  // namespace auxreel::dwarf
