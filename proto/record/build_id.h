// Makes, prints and compares build ids.
#pragma once

#include <string>

#include "base/bytes.h"
#include "proto/record/sideband.h"

namespace auxreel {

// From the content of an ELF note. Records have room for 20 bytes, so a longer id is cut.
BuildId MakeBuildId(ByteSpan bytes);

// In lower case, as in .build-id folders.
std::string ToHex(const BuildId& id);

// Old files do not store the length, and pad a short id with zeros.
inline bool SameBuild(const BuildId& a, const BuildId& b) {
  return a.size != 0 && b.size != 0 && a.bytes == b.bytes;
}

}  // namespace auxreel
