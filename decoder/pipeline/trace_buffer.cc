#include "decoder/pipeline/trace_buffer.h"

#include <algorithm>
#include <utility>

namespace auxreel {

Result<> TraceBuffer::Add(const AuxChunk& chunk, pt::Thread owner, Kind kind) {
  if (kind != Kind::kOverlapping) {
    if (chunk.after_loss && cut_ != pt::PsbSearch::kIntended) Cut(pt::PsbSearch::kAfterGap);
    Append(chunk, chunk.bytes, owner);
    if (kind == Kind::kStored) padding_ += AlignUp(chunk.bytes.size(), 8) - chunk.bytes.size();
    return {};
  }
  AUXREEL_ASSIGN(const Bytes copy, chunk.bytes.ReadAll());
  const auto fresh = overlap_.Add(copy);
  if (fresh.begin == fresh.end) return {};
  if (!fresh.continues) Cut(pt::PsbSearch::kUnannounced);
  Append(chunk, chunk.bytes.Slice(fresh.begin, fresh.end - fresh.begin), owner);
  held_zeros_ = copy.size() - fresh.end;
  return {};
}

void TraceBuffer::Cut(pt::PsbSearch search) {
  if (const std::size_t zeros = std::exchange(held_zeros_, 0); zeros != 0 && !cut_) {
    Append({}, TraceBytes(Bytes(zeros)), {});
  }
  cut_ = search;
  ++version_;
}

void TraceBuffer::Append(const AuxChunk& chunk, TraceBytes bytes, pt::Thread owner) {
  if (bytes.size() == 0) return;
  ++version_;
  if (const auto search = std::exchange(cut_, std::nullopt)) {
    breaks_.push_back({end_, chunk.reference, owner, *search});
  }
  const std::uint64_t offset = std::exchange(end_, end_ + bytes.size());
  pieces_.push_back({offset, chunk.offset, padding_, chunk.reference, std::move(bytes)});
}

void TraceBuffer::ShowUpTo(std::uint64_t aux_offset) {
  ++version_;
  shown_ = end_;
  for (const Piece& piece : pieces_) {
    if (aux_offset > piece.aux_offset + piece.bytes.size()) continue;
    shown_ = piece.offset + (aux_offset - std::min(aux_offset, piece.aux_offset));
    return;
  }
}

void TraceBuffer::ShowAll() {
  ++version_;
  shown_ = UINT64_MAX;
}

std::optional<TraceBuffer::Break> TraceBuffer::TakeBreak() {
  if (breaks_.empty() || breaks_.front().offset >= shown_) return std::nullopt;
  const Break taken = breaks_.front();
  breaks_.pop_front();
  return taken;
}

Result<TraceBuffer::Window> TraceBuffer::Read(std::uint64_t offset, std::size_t size) const {
  const std::uint64_t contiguous_end = breaks_.empty() ? end_ : breaks_.front().offset;
  const std::uint64_t available = std::max(offset, std::min(contiguous_end, shown_));
  const std::uint64_t stop = std::min(available, offset + size);
  Window window{.bytes = Bytes(stop - offset),
                .ends_here = stop == contiguous_end && (cut_ || !breaks_.empty()),
                .is_all = stop == available,
                .version = version_};
  auto piece = std::ranges::upper_bound(pieces_, offset, {}, &Piece::offset);
  for (std::uint64_t at = offset; at < stop; ++piece) {
    const Piece& from = piece[-1];
    const std::uint64_t count = std::min(stop, from.offset + from.bytes.size()) - at;
    AUXREEL_TRY(
        from.bytes.Read(at - from.offset, std::span(window.bytes).subspan(at - offset, count)));
    window.reference = std::max(window.reference, from.reference);
    at += count;
    if (piece == pieces_.end()) break;
  }
  return window;
}

std::uint64_t TraceBuffer::WithPadding(std::uint64_t offset) const {
  const auto after = std::ranges::upper_bound(pieces_, offset, {}, &Piece::offset);
  return offset + (after != pieces_.begin() ? after[-1].padding_before : padding_);
}

void TraceBuffer::DropBefore(std::uint64_t offset) {
  while (!pieces_.empty() && pieces_.front().offset + pieces_.front().bytes.size() <= offset) {
    pieces_.pop_front();
  }
}

}  // namespace auxreel
