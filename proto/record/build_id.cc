#include "proto/record/build_id.h"

#include <algorithm>

#include <fmt/core.h>

namespace auxreel {

BuildId MakeBuildId(ByteSpan bytes) {
  BuildId id;
  id.size = static_cast<std::uint8_t>(std::min(bytes.size(), id.bytes.size()));
  for (std::size_t i = 0; i < id.size; ++i) id.bytes[i] = std::to_integer<std::uint8_t>(bytes[i]);
  return id;
}

std::string ToHex(const BuildId& id) {
  std::string hex;
  for (const std::uint8_t byte : std::span(id.bytes).first(id.size)) {
    hex += fmt::format("{:02x}", byte);
  }
  return hex;
}

}  // namespace auxreel
