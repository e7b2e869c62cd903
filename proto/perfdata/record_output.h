#pragma once

#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "base/file.h"
#include "base/result.h"
#include "base/zstd_stream.h"

namespace auxreel {

// Gathers a writer's small pieces, passes large ones straight on, and with -z packs kernel records
// into COMPRESSED records. Keeps the first failure, and drops all that comes after it. Owned by a
// writer.
class RecordOutput {
 public:
  RecordOutput(ByteSink& sink, int zstd_level, std::uint64_t start_offset);

  void WriteKernelRecords(ByteSpan records);

  // Never compressed.
  void Write(ByteSpan bytes);

  void Flush();
  void Check(const Result<>& result);

  // Where the next Write() will start.
  [[nodiscard]] std::uint64_t NextOffset();

  // The COMPRESSED feature, if records are compressed.
  [[nodiscard]] std::optional<Bytes> DescribeCompression() const;

  [[nodiscard]] const Result<>& status() const { return status_; }

 private:
  void Compress();
  void Pass(ByteSpan bytes);
  void Drain();

  ByteSink& sink_;
  Result<> status_;
  Bytes pending_;
  std::uint64_t size_;

  int zstd_level_;
  std::optional<ZstdCompressor> zstd_;
  Bytes plain_;
  std::uint64_t plain_total_ = 0;
  std::uint64_t compressed_total_ = 0;
};

}  // namespace auxreel
