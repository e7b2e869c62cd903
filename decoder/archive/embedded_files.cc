#include "decoder/archive/embedded_files.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/zstd_stream.h"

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
  if (!DecompressFrame(frame, buffer) ||
      lseek(fd, static_cast<off_t>(piece.offset), SEEK_SET) < 0) {
    return Damaged();
  }
  return WriteAll(fd, buffer);
}

}  // namespace

void EmbeddedFiles::Add(const Attachment& attachment) {
  if (attachment.kind() != OwnKind::kCode) return;
  Bytes start(std::min(attachment.size(), embedded::kMaxItemSize));
  const auto item = attachment.Read(0, start) ? embedded::ParseItem(start) : std::nullopt;
  if (!item) return;
  if (const auto* header = std::get_if<embedded::EmbeddedHeader>(&item->body)) {
    if (drafts_.try_emplace(item->file, Draft{{*header}}).second) {
      paths_.emplace(header->path, item->file);
    }
    return;
  }
  const auto found = drafts_.find(item->file);
  if (found == drafts_.end()) return;
  Draft& draft = found->second;
  if (const auto* piece = std::get_if<embedded::Piece>(&item->body)) {
    draft.file.pieces.emplace_back(*piece, attachment);
    packed_ += attachment.size();
    unpacked_ += std::min<std::uint64_t>(piece->size, embedded::kMaxPieceSize);
  } else if (const auto* same = std::get_if<embedded::SameAs>(&item->body)) {
    draft.same_as = same->file;
  } else {
    draft.file.size = std::get<embedded::Seal>(item->body).file_size;
    draft.sealed_pieces = draft.file.pieces.size();
  }
}

std::vector<EmbeddedFiles::File> EmbeddedFiles::Find(embedded::Role role,
                                                     std::string_view path) const {
  std::vector<File> found;
  for (auto [item, end] = paths_.equal_range(path); item != end; ++item) {
    const Draft& named = drafts_.at(item->second);
    const auto content = drafts_.find(named.same_as.value_or(item->second));
    if (named.file.header.role != role || content == drafts_.end()) continue;
    const Draft& draft = content->second;
    if (!draft.sealed_pieces) continue;
    const auto pieces = std::span(draft.file.pieces).first(*draft.sealed_pieces);
    found.push_back({named.file.header,
                     draft.file.size,
                     {pieces.begin(), pieces.end()},
                     unpacked_ > std::max(kAnyRatioUpTo, kMaxRatio * packed_),
                     content->first});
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
