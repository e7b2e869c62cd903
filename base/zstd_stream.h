// The one user of libzstd. A compressor or decompressor is owned by one thread.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/bytes.h"
#include "base/result.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace auxreel {

[[nodiscard]] bool StartsAsZstd(ByteSpan bytes);

class ZstdCompressor {
 public:
  enum class Then {
    kContinue,
    kFlush,  // All that went in can be had from what came out.
    kEnd,
  };

  static constexpr int kFastestLevel = -(1 << 17);  // ZSTD_minCLevel()

  explicit ZstdCompressor(int level, bool checksum = false);

  // `bytes` as one frame. Not while Compress() is within one.
  Bytes Frame(ByteSpan bytes);

  // Appends to `out`.
  void Compress(ByteSpan in, Then then, Bytes& out);

 private:
  std::shared_ptr<ZSTD_CCtx_s> context_;
};

// `bytes` as one frame. Frames that follow each other are a zstd stream, also with some of them
// left out.
Bytes CompressFrame(ByteSpan bytes);

// False unless `frame` is whole, and fills `out` exactly.
[[nodiscard]] bool DecompressFrame(ByteSpan frame, std::span<std::byte> out);

// Appends a frame that holds up to 255 bytes as they are, so that they can be overwritten later.
void AppendStoredZstdFrame(ByteSpan content, Bytes& out);

class ZstdDecompressor {
 public:
  ZstdDecompressor();

  // Takes from the front of `in`, and returns how much of `out` it filled. Once that is zero, `in`
  // is used up and nothing is held back.
  Result<std::size_t> Decompress(ByteSpan& in, std::span<std::byte> out);

  [[nodiscard]] bool between_frames() const { return between_frames_; }

 private:
  std::shared_ptr<ZSTD_DCtx_s> context_;
  bool between_frames_ = true;
};

}  // namespace auxreel
