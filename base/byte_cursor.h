// Reads untrusted bytes front to back. A read past the end gives zero or nothing and clears ok()
// for good, so a parser reads all its fields and checks once.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>

#include "base/bytes.h"

namespace auxreel {

template <std::integral T>
constexpr T ByteSwap(T value) {
  return static_cast<T>(__builtin_bswap64(static_cast<std::uint64_t>(value)) >>
                        (64 - 8 * sizeof(T)));
}

class ByteCursor {
 public:
  explicit ByteCursor(ByteSpan bytes, bool swapped = false) : rest_(bytes), swapped_(swapped) {}

  template <std::integral T>
  T Read() {
    const ByteSpan bytes = Take(sizeof(T));
    if (bytes.empty()) return 0;
    const T value = Load<T>(bytes.data());
    return swapped_ ? ByteSwap(value) : value;
  }

  // `count` items of `item_size` bytes each.
  ByteSpan Take(std::uint64_t count, std::size_t item_size = 1) {
    std::size_t size = 0;
    if (__builtin_mul_overflow(count, item_size, &size) || size > rest_.size()) {
      Invalidate();
      return {};
    }
    const ByteSpan taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  void Skip(std::uint64_t count) { Take(count); }

  // Text up to a NUL, which is consumed too.
  std::string_view TakeCString() {
    const std::size_t length = AsText(rest_).find('\0');
    const std::string_view text = AsText(Take(length));
    Skip(1);
    return text;
  }

  void Invalidate() {
    ok_ = false;
    rest_ = {};
  }

  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] ByteSpan rest() const { return rest_; }

 private:
  ByteSpan rest_;
  bool swapped_;
  bool ok_ = true;
};

}  // namespace auxreel
