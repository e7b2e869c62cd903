#include "proto/perfdata/record_stream.h"

#include <utility>

#include "base/byte_cursor.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

constexpr std::size_t kHeaderSize = sizeof(perf_event_header);

perf_event_header LoadHeader(ByteSpan bytes, bool swapped) {
  const auto header = Load<perf_event_header>(bytes.data());
  if (!swapped) return header;
  return {ByteSwap(header.type), ByteSwap(header.misc), ByteSwap(header.size)};
}

bool IsKnown(const perf_event_header& header) { return !record_type::NameOf(header.type).empty(); }

// Only some of perf's own records have ever been written without padding.
bool HasSoundSize(const perf_event_header& header) {
  return header.size >= kHeaderSize &&
         (header.size % 8 == 0 || (header.type >= record_type::kFirstUser && IsKnown(header)));
}

Failure NoRecordAt(std::uint64_t offset) {
  return Fail(ErrorKind::kDamaged, "the bytes at offset {} are not a whole record", offset);
}

Failure UnsoundSize(const perf_event_header& header, std::uint64_t offset) {
  if (header.size != 0 && !IsKnown(header)) return NoRecordAt(offset);
  return Fail(ErrorKind::kDamaged, "the record at offset {} has the impossible size {}", offset,
              header.size);
}

Failure CutAt(std::uint64_t offset) {
  return Fail(ErrorKind::kDamaged, "it is cut short in the record at offset {}", offset);
}

}  // namespace

std::optional<StoredRecord> FrontRecord(ByteSpan bytes, bool swapped) {
  if (bytes.size() < kHeaderSize) return std::nullopt;
  const perf_event_header header = LoadHeader(bytes, swapped);
  if (header.size > bytes.size() || !HasSoundSize(header)) return std::nullopt;
  StoredRecord record{.header = header, .bytes = bytes.first(header.size)};
  if (header.type == record_type::kAuxtrace) {
    record.payload_size = ByteCursor(record.body(), swapped).Read<std::uint64_t>();
  } else if (header.type == record_type::kTracingData) {
    record.payload_size = ByteCursor(record.body(), swapped).Read<std::uint32_t>();
  }
  return record;
}

RecordStream::RecordStream(ByteInput input, bool swapped, std::uint64_t end)
    : input_(std::move(input)), swapped_(swapped), end_(end) {}

RecordStream RecordStream::SkimFrom(std::uint64_t offset) const {
  RecordStream stream(input_.At(offset), swapped_, end_);
  stream.skim_ = true;
  return stream;
}

Result<bool> RecordStream::Next(StoredRecord& record) {
  if (inflating_) {
    Result<bool> found = NextInflated(record);
    if (!found || *found) return found;
  }
  return NextStored(record);
}

Result<bool> RecordStream::NextStored(StoredRecord& record) {
  if (payload_left_ > 0) AUXREEL_TRY(SkipPayload(nullptr));
  const std::uint64_t offset = input_.offset();
  if (offset == end_) return AtEnd();

  std::optional<StoredRecord> front = FrontRecord(input_.buffered(), swapped_);
  if (!front) {
    AUXREEL_ASSIGN(ByteSpan bytes, input_.Peek(kHeaderSize));
    if (bytes.empty()) return AtEnd();
    if (bytes.size() < kHeaderSize) return CutAt(offset);
    const perf_event_header header = LoadHeader(bytes, swapped_);
    if (!HasSoundSize(header)) return UnsoundSize(header, offset);
    AUXREEL_ASSIGN(bytes, input_.Peek(header.size));
    front = FrontRecord(bytes, swapped_);
    if (!front) return IsKnown(header) ? CutAt(offset) : NoRecordAt(offset);
  }
  const std::uint64_t room = end_ - offset;
  if (front->header.size > room || front->payload_size > room - front->header.size) {
    return Fail(ErrorKind::kDamaged, "the record at offset {} runs past the end of the data",
                offset);
  }
  record = *front;
  record.offset = latest_offset_ = offset;
  payload_left_ = record.payload_size;
  input_.Consume(record.header.size);
  if (!skim_ && (record.header.type == record_type::kCompressed ||
                 record.header.type == record_type::kCompressed2)) {
    AUXREEL_TRY(StartInflating(record));
  }
  return true;
}

Result<bool> RecordStream::AtEnd() const {
  const std::uint64_t offset = input_.offset();
  if (end_ != kToTheEnd && offset < end_) {
    return Fail(ErrorKind::kDamaged, "it is cut short at offset {}, and its data should run to {}",
                offset, end_);
  }
  if (!inflated().empty()) {
    return Fail(ErrorKind::kDamaged, "it is cut short at offset {}, inside a compressed record",
                offset);
  }
  return false;
}

Result<> RecordStream::SkipPayload(Bytes* copy) {
  const std::uint64_t size = std::exchange(payload_left_, 0);
  AUXREEL_ASSIGN(const std::uint64_t found, input_.Skip(size, copy));
  if (found == size) return {};
  return Fail(ErrorKind::kDamaged,
              "it is cut short in the record at offset {}, which has {} of its {} bytes",
              latest_offset_, found, size);
}

Result<Bytes> RecordStream::ReadPayload() {
  Bytes payload;
  AUXREEL_TRY(SkipPayload(&payload));
  return payload;
}

Result<> RecordStream::StartInflating(const StoredRecord& record) {
  ByteCursor in(record.body(), swapped_);
  deflated_ = record.header.type == record_type::kCompressed ? in.rest()
                                                             : in.Take(in.Read<std::uint64_t>());
  if (!in.ok()) {
    return Fail(ErrorKind::kDamaged, "the length in the compressed record at offset {} overruns it",
                record.offset);
  }
  if (!zstd_) zstd_.emplace();
  inflated_.resize(2 * ByteInput::kMaxPeek);
  inflating_ = true;
  return {};
}

ByteSpan RecordStream::inflated() const {
  return ByteSpan(inflated_).subspan(inflated_begin_, inflated_end_ - inflated_begin_);
}

Result<bool> RecordStream::NextInflated(StoredRecord& record) {
  while (true) {
    const ByteSpan bytes = inflated();
    if (const auto front = FrontRecord(bytes, swapped_)) {
      record = *front;
      record.offset = latest_offset_;
      record.inflated = true;
      inflated_begin_ += record.header.size;
      if (record.payload_size == 0) return true;
      return Fail(ErrorKind::kDamaged, "the compressed record at offset {} holds a {} record",
                  latest_offset_, record_type::NameOf(record.header.type));
    }
    if (bytes.size() >= kHeaderSize && !HasSoundSize(LoadHeader(bytes, swapped_))) {
      return Fail(ErrorKind::kDamaged,
                  "the compressed record at offset {} holds a record of the impossible size {}",
                  latest_offset_, LoadHeader(bytes, swapped_).size);
    }
    std::memmove(inflated_.data(), bytes.data(), bytes.size());
    inflated_begin_ = 0;
    inflated_end_ = bytes.size();
    const auto count = zstd_->Decompress(deflated_, std::span(inflated_).subspan(inflated_end_));
    if (!count) {
      return WithContext(count.error(), fmt::format("the compressed record at offset {} is damaged",
                                                    latest_offset_));
    }
    inflated_end_ += *count;
    inflating_ = *count > 0;
    if (!inflating_) return false;
  }
}

bool RecordStream::MayWait() const {
  if (input_.seekable()) return false;
  if (inflating_ && FrontRecord(inflated(), swapped_)) return false;
  return payload_left_ > 0 || !FrontRecord(input_.buffered(), swapped_);
}

}  // namespace auxreel
