#include "proto/record/own_record.h"

#include <algorithm>
#include <bit>
#include <string_view>

#include "base/byte_cursor.h"
#include "proto/record/record_builder.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

static_assert(std::endian::native == std::endian::little, "Our records are little-endian.");

constexpr std::string_view kMagic{"auxreel\0", 8};
constexpr std::uint16_t kVersion = 1;

}  // namespace

void AppendOwnPiece(const OwnPiece& piece, Bytes& out) {
  RecordBuilder record(out, record_type::kOwn);
  record.PutBytes(AsBytes(kMagic));
  record.Put(kVersion, piece.kind, static_cast<std::uint32_t>(piece.bytes.size()), piece.total_size,
             piece.offset);
  record.PutBytes(piece.bytes);
}

void AppendOwnRecords(OwnKind kind, ByteSpan payload, Bytes& out) {
  std::size_t offset = 0;
  do {
    const std::size_t size = std::min(kOwnPieceSize, payload.size() - offset);
    AppendOwnPiece({kind, payload.size(), offset, payload.subspan(offset, size)}, out);
    offset += size;
  } while (offset < payload.size());
}

std::uint64_t OwnRecordsSize(std::uint64_t payload_size) {
  const std::uint64_t pieces = payload_size == 0 ? 1 : (payload_size - 1) / kOwnPieceSize + 1;
  return pieces * kOwnHeaderSize + AlignUp(payload_size, 8);
}

std::optional<OwnPiece> ParseOwnRecord(Record record) {
  if (record.type() != record_type::kOwn) return std::nullopt;
  ByteCursor in(record.body());
  if (AsText(in.Take(kMagic.size())) != kMagic || in.Read<std::uint16_t>() != kVersion) {
    return std::nullopt;
  }
  const OwnKind kind{in.Read<std::uint16_t>()};
  const auto size = in.Read<std::uint32_t>();
  const OwnPiece piece{kind, in.Read<std::uint64_t>(), in.Read<std::uint64_t>(), in.Take(size)};
  constexpr std::uint64_t kMaxPayload = std::uint64_t{1} << 48;
  if (!in.ok() || piece.total_size > kMaxPayload || piece.offset > piece.total_size ||
      size != std::min(kOwnPieceSize, piece.total_size - piece.offset)) {
    return std::nullopt;
  }
  return piece;
}

}  // namespace auxreel
