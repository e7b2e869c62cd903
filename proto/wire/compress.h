#pragma once

#include "base/bytes.h"

namespace auxreel {

// `bytes` as one zstd frame. Frames that follow each other are a zstd stream, also with some of
// them left out.
Bytes CompressFrame(ByteSpan bytes);

}  // namespace auxreel
