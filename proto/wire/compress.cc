#include "proto/wire/compress.h"

#include <zstd.h>

#include <memory>

#include "base/check.h"

namespace auxreel {

Bytes CompressFrame(ByteSpan bytes) {
  constexpr int kLevel = 1;
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                                  ZSTD_freeCCtx);
  thread_local Bytes scratch;
  scratch.resize(std::max(scratch.size(), ZSTD_compressBound(bytes.size())));
  const std::size_t size = ZSTD_compressCCtx(context.get(), scratch.data(), scratch.size(),
                                             bytes.data(), bytes.size(), kLevel);
  AUXREEL_CHECK(ZSTD_isError(size) == 0);
  return {scratch.data(), scratch.data() + size};
}

}  // namespace auxreel
