#pragma once

#include <string_view>

#include "base/text.h"
#include "proto/record/build_id.h"

namespace auxreel::test {

inline BuildId BuildIdFromHex(std::string_view hex) {
  Bytes bytes;
  for (; !hex.empty(); hex.remove_prefix(2)) {
    bytes.push_back(static_cast<std::byte>(ParseUnsigned(hex.substr(0, 2), 16).value()));
  }
  return MakeBuildId(bytes);
}

}  // namespace auxreel::test
