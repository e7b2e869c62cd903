#include "decoder/output/output_buffer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

namespace auxreel {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";

template <typename T>
void PutDecimal(OutputBuffer& out, T value, std::size_t width, char fill) {
  std::array<char, OutputBuffer::kSlack> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  const std::string_view text(digits.begin(), end);
  out.Pad(text.size(), width, fill);
  out.PutBuffered(text);
}

}  // namespace

void OutputBuffer::Decimal(std::uint64_t value, std::size_t width, char fill) {
  PutDecimal(*this, value, width, fill);
}

void OutputBuffer::Signed(std::int64_t value, std::size_t width) {
  PutDecimal(*this, value, width, ' ');
}

void OutputBuffer::Hex(std::uint64_t value, std::size_t width) {
  const std::size_t count = (static_cast<std::size_t>(std::bit_width(value | 1)) + 3) / 4;
  Pad(count, width);
  char* const digits = Reserve(count);
  for (std::size_t i = count; i-- > 0; value >>= 4) digits[i] = kHexDigits[value & 0xf];
  Commit(count);
}

void OutputBuffer::HexBytes(ByteSpan bytes, std::string_view separator) {
  for (const std::byte& byte : bytes) {
    if (&byte != bytes.data()) Put(separator);
    Put(kHexDigits[std::to_integer<std::size_t>(byte) >> 4]);
    Put(kHexDigits[std::to_integer<std::size_t>(byte) & 0xf]);
  }
}

void OutputBuffer::Grow(std::size_t more) {
  const std::size_t used = size();
  const std::size_t capacity = std::max(used + more, 2 * used);
  auto larger = MakeAlignedArray<char>(capacity + kSlack);
  std::copy_n(start_.get(), used, larger.get());
  start_ = std::move(larger);
  end_ = start_.get() + used;
  limit_ = start_.get() + capacity;
}

}  // namespace auxreel
