#include "proto/perfdata/record_output.h"

#include <algorithm>
#include <array>

#include "proto/record/record.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

constexpr std::size_t kLargePiece = 16 << 10;
constexpr std::size_t kMaxPending = 256 << 10;

// perf inflates each record into a buffer of the size that the file declares, so the stream is
// flushed well before that much has gone in.
constexpr std::size_t kMaxPlain = 256 << 10;
constexpr std::uint32_t kDeclaredInflatedSize = 2 * kMaxPlain;

}  // namespace

RecordOutput::RecordOutput(ByteSink& sink, int zstd_level, std::uint64_t start_offset)
    : sink_(sink), size_(start_offset), zstd_level_(zstd_level) {
  if (zstd_level > 0) zstd_.emplace(zstd_level);
}

void RecordOutput::WriteKernelRecords(ByteSpan records) {
  if (!zstd_) return Pass(records);
  while (!records.empty()) {
    const std::size_t count = std::min(records.size(), kMaxPlain - plain_.size());
    Append(plain_, records.first(count));
    records = records.subspan(count);
    if (plain_.size() == kMaxPlain) Compress();
  }
}

void RecordOutput::Write(ByteSpan bytes) {
  Compress();
  Pass(bytes);
}

void RecordOutput::Flush() {
  Compress();
  Drain();
}

void RecordOutput::Check(const Result<>& result) {
  if (status_) status_ = result;
}

std::uint64_t RecordOutput::NextOffset() {
  Compress();
  return size_;
}

std::optional<Bytes> RecordOutput::DescribeCompression() const {
  if (!zstd_) return std::nullopt;
  constexpr std::uint32_t kVersion = 0;
  constexpr std::uint32_t kZstd = 1;
  const auto ratio =
      static_cast<std::uint32_t>(compressed_total_ == 0 ? 1 : plain_total_ / compressed_total_);
  Bytes section;
  AppendValue(section, std::array{kVersion, kZstd, static_cast<std::uint32_t>(zstd_level_), ratio,
                                  kDeclaredInflatedSize});
  return section;
}

void RecordOutput::Compress() {
  if (plain_.empty()) return;
  Bytes compressed;
  zstd_->Compress(plain_, ZstdCompressor::Then::kFlush, compressed);
  plain_total_ += plain_.size();
  compressed_total_ += compressed.size();
  plain_.clear();

  Bytes records;
  for (ByteSpan rest = compressed; !rest.empty();) {
    // Without padding, which would become part of the zstd stream.
    const std::size_t size = std::min(sizeof(perf_event_header) + rest.size(), kMaxRecordSize);
    AppendValue(records,
                perf_event_header{record_type::kCompressed, 0, static_cast<std::uint16_t>(size)});
    Append(records, rest.first(size - sizeof(perf_event_header)));
    rest = rest.subspan(size - sizeof(perf_event_header));
  }
  Pass(records);
}

void RecordOutput::Pass(ByteSpan bytes) {
  size_ += bytes.size();
  if (bytes.size() < kLargePiece) {
    Append(pending_, bytes);
    if (pending_.size() >= kMaxPending) Drain();
    return;
  }
  Drain();
  if (status_) status_ = sink_.Write(bytes);
}

void RecordOutput::Drain() {
  if (status_ && !pending_.empty()) status_ = sink_.Write(pending_);
  pending_.clear();
}

}  // namespace auxreel
