#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/arrays.h"
#include "base/bytes.h"

namespace auxreel {

// Bytes under construction. Unlike a string's, its appends are inlined and it never clears what it
// is about to overwrite.
class OutputBuffer {
 public:
  // This many bytes past the end can always be written and read, so copies need not be exact.
  static constexpr std::size_t kSlack = 32;

  explicit OutputBuffer(std::size_t capacity = 256) { Grow(capacity); }

  // Room for `count` bytes, which are part of the content only after Commit().
  char* Reserve(std::size_t count) {
    if (count > static_cast<std::size_t>(limit_ - end_)) [[unlikely]]
      Grow(count);
    return end_;
  }
  void Commit(std::size_t count) { end_ += count; }

  void Put(char c) {
    *Reserve(1) = c;
    Commit(1);
  }
  void Put(std::string_view text) {
    if (!text.empty()) std::memcpy(Reserve(text.size()), text.data(), text.size());
    Commit(text.size());
  }

  // For short text that lies in another OutputBuffer: a few vector moves, and no call.
  void PutBuffered(std::string_view text) {
    char* const to = Reserve(text.size());
    for (std::size_t at = 0; at < text.size(); at += kSlack) {
      std::memcpy(to + at, text.data() + at, kSlack);
    }
    Commit(text.size());
  }

  // Fills in what `used` lacks of `width`.
  void Pad(std::size_t used, std::size_t width, char fill = ' ') {
    if (used >= width) return;
    std::memset(Reserve(width - used), fill, width - used);
    Commit(width - used);
  }

  // Numbers are aligned to the right within `width`.
  void Decimal(std::uint64_t value, std::size_t width = 0, char fill = ' ');
  void Signed(std::int64_t value, std::size_t width = 0);
  void Hex(std::uint64_t value, std::size_t width = 0);
  void PrefixedHex(std::uint64_t value) {
    Put("0x");
    Hex(value);
  }
  void HexBytes(ByteSpan bytes, std::string_view separator = "");

  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(end_ - start_.get()); }
  [[nodiscard]] std::string_view text() const { return {start_.get(), size()}; }
  [[nodiscard]] Bytes ToBytes() const {
    const ByteSpan bytes = AsBytes(text());
    return {bytes.begin(), bytes.end()};
  }

  void Truncate(std::size_t size) { end_ = start_.get() + size; }
  void Clear() { Truncate(0); }

 private:
  void Grow(std::size_t more);

  AlignedArray<char> start_;
  char* end_ = nullptr;
  char* limit_ = nullptr;
};

}  // namespace auxreel
