#include "proto/perfdata/attachment.h"

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace auxreel {

Attachment::Attachment(OwnKind kind, std::uint64_t size, TraceBytes records)
    : kind_(kind), size_(size), records_(std::move(records)) {
  AUXREEL_CHECK(records_.size() == OwnRecordsSize(size));
}

Result<> Attachment::Read(std::uint64_t offset, std::span<std::byte> out) const {
  if (offset > size_ || out.size() > size_ - offset) {
    return Fail(ErrorKind::kDamaged, "an attachment of {} bytes has no {} bytes at offset {}",
                size_, out.size(), offset);
  }
  while (!out.empty()) {
    const std::uint64_t piece = offset / kOwnPieceSize;
    const std::uint64_t within = offset % kOwnPieceSize;
    const std::size_t count = std::min(out.size(), kOwnPieceSize - within);
    AUXREEL_TRY(records_.Read(piece * kMaxRecordSize + kOwnHeaderSize + within, out.first(count)));
    offset += count;
    out = out.subspan(count);
  }
  return {};
}

Result<Bytes> Attachment::ReadAll() const {
  Bytes bytes(size_);
  AUXREEL_TRY(Read(0, bytes));
  return bytes;
}

}  // namespace auxreel
