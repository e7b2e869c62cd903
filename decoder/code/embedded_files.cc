#include "decoder/code/embedded_files.h"

#include <sys/stat.h>
#include <zstd.h>

#include "base/file.h"
#include "base/regular_file.h"

namespace auxreel {
namespace {

// Files are unpacked into memory. Code shrinks some three times, and zeros 30,000 times.
constexpr std::uint64_t kMaxRatio = 1000;
constexpr std::uint64_t kAnyRatioUpTo = 256 << 20;

Failure Damaged() { return Fail("its copy in the recording is damaged."); }

Result<> ExtractPiece(const embedded::Piece& piece, const Attachment& attachment, int fd,
                      Bytes& buffer) {
  if (piece.size > embedded::kMaxPieceSize || attachment.size() > 2 * embedded::kMaxPieceSize) {
    return Damaged();
  }
  AUXREEL_ASSIGN(const Bytes payload, attachment.ReadAll());
  const ByteSpan frame = ByteSpan(payload).subspan(embedded::kPieceHeaderSize);
  buffer.resize(piece.size);
  if (ZSTD_decompress(buffer.data(), buffer.size(), frame.data(), frame.size()) != piece.size ||
      lseek(fd, static_cast<off_t>(piece.offset), SEEK_SET) < 0) {
    return Damaged();
  }
  return WriteAll(fd, buffer);
}

}  // namespace

EmbeddedFiles::EmbeddedFiles(std::span<const Attachment> attachments) {
  struct Draft {
    File file;
    std::optional<std::size_t> sealed_pieces;
  };
  std::map<std::uint32_t, Draft> drafts;
  std::uint64_t packed = 0;
  std::uint64_t unpacked = 0;
  for (const Attachment& attachment : attachments) {
    if (attachment.kind() != OwnKind::kCode) continue;
    Bytes start(std::min(attachment.size(), embedded::kMaxItemSize));
    const auto item = attachment.Read(0, start) ? embedded::ParseItem(start) : std::nullopt;
    if (!item) continue;
    Draft& draft = drafts[item->file];
    if (const auto* header = std::get_if<embedded::EmbeddedHeader>(&item->body)) {
      draft = {{*header}};
    } else if (const auto* piece = std::get_if<embedded::Piece>(&item->body)) {
      draft.file.pieces.emplace_back(*piece, attachment);
      packed += attachment.size();
      unpacked += std::min<std::uint64_t>(piece->size, embedded::kMaxPieceSize);
    } else {
      draft.file.size = std::get<embedded::Seal>(item->body).file_size;
      draft.sealed_pieces = draft.file.pieces.size();
    }
  }
  for (auto& [number, draft] : drafts) {
    if (!draft.sealed_pieces) continue;
    while (draft.file.pieces.size() > *draft.sealed_pieces) draft.file.pieces.pop_back();
    draft.file.past_limit = unpacked > std::max(kAnyRatioUpTo, kMaxRatio * packed);
    std::string path = draft.file.header.path;
    files_.emplace(std::move(path), std::move(draft.file));
  }
}

std::vector<const EmbeddedFiles::File*> EmbeddedFiles::Find(embedded::Role role,
                                                            std::string_view path) const {
  std::vector<const File*> found;
  for (auto [item, end] = files_.equal_range(path); item != end; ++item) {
    if (item->second.header.role == role) found.push_back(&item->second);
  }
  return found;
}

Result<UniqueFd> EmbeddedFiles::Extract(const File& file) {
  if (file.past_limit) {
    return Fail(
        "the code in the recording unpacks to over {} times its size, and could fill the memory.\n"
        "Decode it on a host that has the recorded files, or name their folder in --symfs.",
        kMaxRatio);
  }
  std::uint64_t total = 0;
  for (const auto& [piece, attachment] : file.pieces) total += piece.size;
  AUXREEL_ASSIGN(UniqueFd copy, MakeMemoryFile());
  if (total > embedded::kMaxFileBytes ||
      ftruncate(copy.get(), static_cast<off_t>(file.size)) != 0) {
    return Damaged();
  }
  Bytes buffer;
  for (const auto& [piece, attachment] : file.pieces) {
    AUXREEL_TRY(ExtractPiece(piece, attachment, copy.get(), buffer));
  }
  // Every copy of one file is to look unchanged to whoever opens it again.
  constexpr std::array<timespec, 2> kEpoch{};
  futimens(copy.get(), kEpoch.data());
  lseek(copy.get(), 0, SEEK_SET);
  return copy;
}

}  // namespace auxreel
