#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "base/bytes.h"
#include "proto/record/sideband.h"

// The payloads of the records that carry code in a capture. docs/file-format.md has the layouts.
namespace auxreel::embedded {

inline constexpr std::size_t kMaxPieceSize = 1 << 20;
inline constexpr std::uint64_t kMaxFileBytes = std::uint64_t{2} << 30;  // Of one file's pieces.

// Which question to a FileOpener a file answers. The values are stored in files.
enum class Role : std::uint32_t {
  kMapped = 1,
  kByPath = 2,
  kKernel = 3,
  kBpf = 4,
  kFrames = 5,
  kInlineTable = 6,
};

// Introduces a file.
struct EmbeddedHeader {
  Role role = Role::kMapped;
  std::uint32_t device_major = 0;
  std::uint32_t device_minor = 0;
  std::uint64_t inode = 0;
  std::uint64_t inode_generation = 0;
  std::uint64_t address = 0;  // Of a BPF function, or of the first mapping.
  BuildId build_id;
  std::string path;
};

EmbeddedHeader HeaderOf(Role role, const MmapRecord& mapping, const BuildId& id);

// Some of its bytes. The zstd frame follows, from kPieceHeaderSize on.
struct Piece {
  std::uint64_t offset = 0;
  std::uint32_t size = 0;
};
inline constexpr std::size_t kPieceHeaderSize = 24;

// Says that the pieces so far make a usable file, with zeros between them.
struct Seal {
  std::uint64_t file_size = 0;
};

// Says that the file has the content of another.
struct SameAs {
  std::uint32_t file = 0;
};

struct Item {
  std::uint32_t file = 0;
  std::variant<EmbeddedHeader, Piece, Seal, SameAs> body;
};

// Enough of a payload's start for ParseItem().
inline constexpr std::size_t kMaxItemSize = 8192;

Bytes WriteItem(const Item& item);

// Compressing a byte takes several branches, so where we are traced ourselves it would write more
// trace than it saves.
enum class Packing { kCompressed, kStored };

struct PackedPiece {
  std::uint64_t offset = 0;
  std::uint32_t size = 0;
  Bytes frame;
};

// `bytes` are at most kMaxPieceSize.
PackedPiece Pack(std::uint64_t offset, ByteSpan bytes, Packing packing = Packing::kCompressed);
Bytes WritePiece(std::uint32_t file, const PackedPiece& piece);

// Nothing if it is damaged, or of a version or type that we do not know.
std::optional<Item> ParseItem(ByteSpan payload);

}  // namespace auxreel::embedded
