#pragma once

#include <string>

#include "base/bytes.h"
#include "base/file.h"

namespace auxreel::test {

// The bytes of these values, one after another.
std::string Packed(const auto&... values) {
  Bytes bytes;
  (AppendValue(bytes, values), ...);
  return std::string(AsText(bytes));
}

struct MemorySink final : ByteSink {
  Result<> Write(ByteSpan piece) override {
    Append(bytes, piece);
    return {};
  }
  [[nodiscard]] std::string text() const { return std::string(AsText(bytes)); }

  Bytes bytes;
};

}  // namespace auxreel::test
