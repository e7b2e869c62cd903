#pragma once

#include <cstdint>
#include <span>

#include "base/result.h"
#include "proto/event/source.h"
#include "proto/record/own_record.h"

namespace auxreel {

// The payload of one or more of our own records. That of a file stays there until it is read.
// Copies share the bytes. Thread-safe.
class Attachment {
 public:
  // `records` is the OwnRecordsSize(size) bytes that hold the payload.
  Attachment(OwnKind kind, std::uint64_t size, TraceBytes records);

  [[nodiscard]] OwnKind kind() const { return kind_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  // Fills `out` with the bytes from `offset` on. Fails if they run past the end.
  [[nodiscard]] Result<> Read(std::uint64_t offset, std::span<std::byte> out) const;
  [[nodiscard]] Result<Bytes> ReadAll() const;

 private:
  OwnKind kind_;
  std::uint64_t size_;
  TraceBytes records_;
};

}  // namespace auxreel
