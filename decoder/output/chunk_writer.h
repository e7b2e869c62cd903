#pragma once

#include <cstdint>

#include "base/file.h"
#include "base/result.h"
#include "decoder/output/encoder.h"
#include "decoder/output/output_buffer.h"

namespace auxreel {

// Gathers encoded events, and hands them to a sink in chunks that end between two events. Owned by
// an encoder.
class ChunkWriter {
 public:
  // Small enough to be still in the CPU's cache when the sink reads it.
  static constexpr std::size_t kChunkSize = 256 << 10;

  explicit ChunkWriter(ByteSink& sink) : sink_(sink) {}

  // Append whole events, then say what they were.
  OutputBuffer& buffer() { return buffer_; }

  void AddedSamples(std::uint64_t count = 1) {
    chunk_.samples += count;
    AddedOther();
  }
  void AddedGap() {
    ++chunk_.gaps;
    AddedOther();
  }
  void AddedOther() {
    if (buffer_.size() >= kChunkSize) [[unlikely]]
      Send();
  }

  // Sends `bytes` as a chunk of their own, after what has been gathered.
  void SendEssential(ByteSpan bytes) {
    Send();
    chunk_.essential = true;
    buffer_.Put(AsText(bytes));
    Send();
  }

  // The first error stays, and nothing is written after it.
  Result<> Flush() {
    Send();
    return status_;
  }

  [[nodiscard]] const EncodedChunk& chunk() const { return chunk_; }
  [[nodiscard]] std::uint64_t samples() const { return sent_.samples + chunk_.samples; }
  [[nodiscard]] std::uint64_t gaps() const { return sent_.gaps + chunk_.gaps; }

 private:
  void Send() {
    if (status_ && buffer_.size() != 0) status_ = sink_.Write(AsBytes(buffer_.text()));
    sent_ = {samples(), gaps()};
    chunk_ = {};
    buffer_.Clear();
  }

  ByteSink& sink_;
  OutputBuffer buffer_{kChunkSize + kMaxRecordSize};
  EncodedChunk chunk_;
  EncodedChunk sent_;
  Result<> status_;
};

}  // namespace auxreel
