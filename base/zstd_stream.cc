#include "base/zstd_stream.h"

#include <zstd.h>

#include <array>
#include <cstdint>

#include "base/check.h"

namespace auxreel {

bool StartsAsZstd(ByteSpan bytes) {
  if (bytes.size() < sizeof(std::uint32_t)) return false;
  const auto magic = Load<std::uint32_t>(bytes.data());
  return magic == ZSTD_MAGICNUMBER ||
         (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

ZstdCompressor::ZstdCompressor(int level, bool checksum)
    : context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  AUXREEL_CHECK(context_ != nullptr);
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, level);
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_checksumFlag, checksum ? 1 : 0);
}

void ZstdCompressor::Compress(ByteSpan in, Then then, Bytes& out) {
  constexpr std::array kDirectives{ZSTD_e_continue, ZSTD_e_flush, ZSTD_e_end};
  ZSTD_inBuffer source{in.data(), in.size(), 0};
  std::size_t held = 0;
  do {
    const std::size_t start = out.size();
    out.resize(start + ZSTD_CStreamOutSize());
    ZSTD_outBuffer target{out.data(), out.size(), start};
    held = ZSTD_compressStream2(context_.get(), &target, &source,
                                kDirectives[static_cast<std::size_t>(then)]);
    AUXREEL_CHECK(ZSTD_isError(held) == 0);
    out.resize(target.pos);
  } while (source.pos < source.size || (then != Then::kContinue && held != 0));
}

Bytes ZstdCompressor::Frame(ByteSpan bytes) {
  const std::size_t bound = ZSTD_compressBound(bytes.size());
  const auto room = std::make_unique_for_overwrite<std::byte[]>(bound);
  const std::size_t size =
      ZSTD_compress2(context_.get(), room.get(), bound, bytes.data(), bytes.size());
  AUXREEL_CHECK(ZSTD_isError(size) == 0);
  return {room.get(), room.get() + size};
}

Bytes CompressFrame(ByteSpan bytes) {
  thread_local ZstdCompressor compressor(1);
  return compressor.Frame(bytes);
}

bool DecompressFrame(ByteSpan frame, std::span<std::byte> out) {
  return ZSTD_decompress(out.data(), out.size(), frame.data(), frame.size()) == out.size();
}

void AppendStoredZstdFrame(ByteSpan content, Bytes& out) {
  AUXREEL_CHECK(content.size() <= UINT8_MAX);
  constexpr std::uint8_t kSingleSegment = 0x20;  // A one-byte content size follows.
  constexpr std::size_t kLastRawBlock = 1;
  AppendValue(out, std::uint32_t{ZSTD_MAGICNUMBER});
  AppendValue(out, kSingleSegment);
  AppendValue(out, static_cast<std::uint8_t>(content.size()));
  AppendValue(out, static_cast<std::uint16_t>(content.size() << 3 | kLastRawBlock));
  AppendValue(out, std::uint8_t{0});
  Append(out, content);
}

ZstdDecompressor::ZstdDecompressor() : context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  AUXREEL_CHECK(context_ != nullptr);
}

Result<std::size_t> ZstdDecompressor::Decompress(ByteSpan& in, std::span<std::byte> out) {
  ZSTD_outBuffer target{out.data(), out.size(), 0};
  do {
    if (in.empty() && between_frames_) break;
    ZSTD_inBuffer source{in.data(), in.size(), 0};
    const std::size_t hint = ZSTD_decompressStream(context_.get(), &target, &source);
    if (ZSTD_isError(hint) != 0) {
      return Fail(ErrorKind::kDamaged, "zstd says: {}", ZSTD_getErrorName(hint));
    }
    between_frames_ = hint == 0;
    in = in.subspan(source.pos);
  } while (target.pos == 0 && !in.empty());
  return target.pos;
}

}  // namespace auxreel
