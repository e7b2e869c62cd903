#include "decoder/program/embedded_format.h"

#include "base/byte_cursor.h"
#include "base/zstd_stream.h"
#include "proto/record/build_id.h"

namespace auxreel::embedded {
namespace {

constexpr std::uint16_t kVersion = 1;
constexpr std::uint16_t kHeaderType = 1;
constexpr std::uint16_t kPieceType = 2;
constexpr std::uint16_t kSealType = 3;
constexpr std::uint16_t kSameAsType = 4;

EmbeddedHeader ReadHeader(ByteCursor& cursor) {
  EmbeddedHeader header;
  header.role = static_cast<Role>(cursor.Read<std::uint32_t>());
  header.device_major = cursor.Read<std::uint32_t>();
  header.device_minor = cursor.Read<std::uint32_t>();
  const auto id_size = cursor.Read<std::uint32_t>();
  header.inode = cursor.Read<std::uint64_t>();
  header.inode_generation = cursor.Read<std::uint64_t>();
  header.address = cursor.Read<std::uint64_t>();
  header.build_id = MakeBuildId(cursor.Take(id_size));
  header.path = cursor.TakeCString();
  return header;
}

}  // namespace

EmbeddedHeader HeaderOf(Role role, const MmapRecord& mapping, const BuildId& id) {
  return {role,
          mapping.device_major,
          mapping.device_minor,
          mapping.inode,
          mapping.inode_generation,
          mapping.start,
          id,
          std::string(mapping.path)};
}

PackedPiece Pack(std::uint64_t offset, ByteSpan bytes, Packing packing) {
  ZstdCompressor zstd(packing == Packing::kStored ? ZstdCompressor::kFastestLevel : 1,
                      /*checksum=*/true);
  return {offset, static_cast<std::uint32_t>(bytes.size()), zstd.Frame(bytes)};
}

Bytes WritePiece(std::uint32_t file, const PackedPiece& piece) {
  Bytes payload = WriteItem({file, Piece{piece.offset, piece.size}});
  Append(payload, piece.frame);
  return payload;
}

Bytes WriteItem(const Item& item) {
  Bytes out;
  if (const auto* header = std::get_if<EmbeddedHeader>(&item.body)) {
    AppendValue(out, kVersion, kHeaderType, item.file, header->role, header->device_major,
                header->device_minor, std::uint32_t{header->build_id.size}, header->inode,
                header->inode_generation, header->address);
    Append(out, std::as_bytes(std::span(header->build_id.bytes).first(header->build_id.size)));
    AppendCString(out, header->path);
  } else if (const auto* piece = std::get_if<Piece>(&item.body)) {
    AppendValue(out, kVersion, kPieceType, item.file, piece->offset, piece->size, std::uint32_t{0});
  } else if (const auto* same = std::get_if<SameAs>(&item.body)) {
    AppendValue(out, kVersion, kSameAsType, item.file, same->file);
  } else {
    AppendValue(out, kVersion, kSealType, item.file, std::get<Seal>(item.body).file_size);
  }
  return out;
}

std::optional<Item> ParseItem(ByteSpan payload) {
  ByteCursor cursor(payload);
  if (cursor.Read<std::uint16_t>() != kVersion) return std::nullopt;
  const auto type = cursor.Read<std::uint16_t>();
  Item item{cursor.Read<std::uint32_t>()};
  if (type == kHeaderType) {
    item.body = ReadHeader(cursor);
  } else if (type == kPieceType) {
    item.body = Piece{cursor.Read<std::uint64_t>(), cursor.Read<std::uint32_t>()};
    cursor.Skip(4);
  } else if (type == kSealType) {
    item.body = Seal{cursor.Read<std::uint64_t>()};
  } else if (type == kSameAsType) {
    item.body = SameAs{cursor.Read<std::uint32_t>()};
  } else {
    cursor.Invalidate();
  }
  if (!cursor.ok()) return std::nullopt;
  return item;
}

}  // namespace auxreel::embedded
