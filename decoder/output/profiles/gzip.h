// gzip, which pprof files and OTLP requests come in. Each object belongs to one thread.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): the name is zlib's.

namespace auxreel {

inline constexpr std::string_view kGzipMagic = "\x1f\x8b";

class GzipWriter {
 public:
  enum class Aim { kSmall, kFast };

  explicit GzipWriter(Aim aim);
  GzipWriter(const GzipWriter&) = delete;
  GzipWriter& operator=(const GzipWriter&) = delete;
  ~GzipWriter();

  void Write(std::string_view bytes);

  // All that was written, compressed.
  std::string Finish();

 private:
  void Deflate(std::string_view bytes, int flush);

  std::unique_ptr<z_stream_s> stream_;
  std::string out_;
};

// Refuses to unpack more than `limit` bytes.
Result<std::string> Gunzip(std::string_view packed, std::size_t limit);

}  // namespace auxreel
