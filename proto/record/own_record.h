#pragma once

#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "proto/record/record.h"

// What is our own travels in the obsolete record type 65, which perf passes over in silence.
// docs/file-format.md has the layouts.
namespace auxreel {

// The values are stored in files. A payload may grow at its end; any other change takes a new kind.
enum class OwnKind : std::uint16_t {
  kStart = 1,       // Opens every stream; says whether it was emulated.
  kEnd = 2,         // Closes it, with totals.
  kGap = 3,         // A Gap. The next record says the same in perf's terms.
  kSession = 4,     // In a file: attrs, tracing data and features, which perf keeps at the end.
  kEventIndex = 5,  // Which event the next ATTR record is, or gives more ids for.
  kIndex = 6,       // Ends a file's data: the offsets of its attachments, and then its own.

  // From here on, attachments: the reader hands them out unread (proto/perfdata/attachment.h).
  kFirstAttachment = 16,
  kCode = 16,     // Code and symbols that travel with a capture.
  kTrigger = 17,  // Why a snapshot was taken.
  kNames = 18,    // The functions that samples mention.
  kClocks = 19,   // One moment on CLOCK_MONOTONIC and on the clock of the records.
};

// One record's share of a payload. A long payload takes several records, back to back, of which all
// but the last are of kMaxRecordSize.
struct OwnPiece {
  OwnKind kind = OwnKind::kStart;
  std::uint64_t total_size = 0;
  std::uint64_t offset = 0;  // Of `bytes` in the payload.
  ByteSpan bytes;

  [[nodiscard]] bool last() const { return offset + bytes.size() == total_size; }
};

inline constexpr std::size_t kOwnHeaderSize = 40;  // The record's header included.
inline constexpr std::size_t kOwnPieceSize = kMaxRecordSize - kOwnHeaderSize;

// Appends as many records as `payload` needs.
void AppendOwnRecords(OwnKind kind, ByteSpan payload, Bytes& out);
void AppendOwnPiece(const OwnPiece& piece, Bytes& out);

// The bytes that AppendOwnRecords() appends.
std::uint64_t OwnRecordsSize(std::uint64_t payload_size);

// Nothing if the record is not ours, is of a later version, or is inconsistent.
std::optional<OwnPiece> ParseOwnRecord(Record record);

}  // namespace auxreel
