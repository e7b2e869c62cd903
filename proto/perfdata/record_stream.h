#pragma once

#include <linux/perf_event.h>

#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "base/result.h"
#include "base/zstd_stream.h"
#include "proto/perfdata/input.h"

namespace auxreel {

// A record as it lies in the input: at any alignment, and in the input's byte order.
struct StoredRecord {
  std::uint64_t offset = 0;        // Its own, or that of the compressed record that completes it.
  perf_event_header header{};      // In native order.
  ByteSpan bytes;                  // Header included.
  std::uint64_t payload_size = 0;  // What follows AUXTRACE and TRACING_DATA, outside their size.
  bool inflated = false;           // It came out of a compressed record.

  [[nodiscard]] ByteSpan body() const { return bytes.subspan(sizeof header); }
  [[nodiscard]] std::uint64_t payload_offset() const { return offset + bytes.size(); }
};

// The record at the start of `bytes`, if all of it is there and its size is possible.
std::optional<StoredRecord> FrontRecord(ByteSpan bytes, bool swapped);

// Cuts an input into records. A compressed record is followed by those inside it. Owned by the
// reading thread.
class RecordStream {
 public:
  static constexpr std::uint64_t kToTheEnd = UINT64_MAX;

  RecordStream(ByteInput input, bool swapped, std::uint64_t end = kToTheEnd);

  // A second position in the same file, which leaves compressed records shut.
  [[nodiscard]] RecordStream SkimFrom(std::uint64_t offset) const;

  // False at the end. An error of kind kDamaged names an offset, and ends the stream.
  // `record.bytes` is valid until the next call of any function.
  Result<bool> Next(StoredRecord& record);

  // The payload of the latest record. Otherwise Next() passes over it.
  Result<Bytes> ReadPayload();

  // Whether Next() might have to wait for the sender.
  [[nodiscard]] bool MayWait() const;

  [[nodiscard]] ByteInput& input() { return input_; }
  [[nodiscard]] const ByteInput& input() const { return input_; }
  [[nodiscard]] std::uint64_t end() const { return end_; }

 private:
  Result<bool> NextStored(StoredRecord& record);
  Result<bool> NextInflated(StoredRecord& record);
  Result<> StartInflating(const StoredRecord& record);
  Result<> SkipPayload(Bytes* copy);
  [[nodiscard]] Result<bool> AtEnd() const;
  [[nodiscard]] ByteSpan inflated() const;

  ByteInput input_;
  bool swapped_;
  std::uint64_t end_;
  bool skim_ = false;
  std::uint64_t latest_offset_ = 0;
  std::uint64_t payload_left_ = 0;

  // All compressed records together are one zstd stream, which inner records cross freely.
  std::optional<ZstdDecompressor> zstd_;
  bool inflating_ = false;
  ByteSpan deflated_;  // In the input's buffer, which rests while we inflate.
  Bytes inflated_;
  std::size_t inflated_begin_ = 0;
  std::size_t inflated_end_ = 0;
};

}  // namespace auxreel
