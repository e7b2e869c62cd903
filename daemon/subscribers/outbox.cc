#include "daemon/subscribers/outbox.h"

#include <algorithm>
#include <utility>

#include "base/file.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxPieces = 64;
constexpr std::uint64_t kFilePieceSize = 256 << 10;

Bytes CopyOf(std::string_view text) { return {AsBytes(text).begin(), AsBytes(text).end()}; }

}  // namespace

void Outbox::Reply(const Result<Value>& parameters) {
  Add({.bytes = CopyOf(ReplyLine(parameters))});
}

void Outbox::ReplyAndClose(const Result<Value>& parameters) {
  Reply(parameters);
  Close();
}

void Outbox::Send(Bytes data) {
  if (!data.empty()) Add({.framed = framed_, .bytes = std::move(data)});
}

void Outbox::SendMessage(FrameHeader::Kind kind, std::string_view text) {
  if (framed_) Add({kind, true, CopyOf(text)});
}

void Outbox::SendFile(UniqueFd file, std::uint64_t size, std::shared_ptr<const void> charge) {
  if (size > 0) Add({.framed = framed_, .part = {std::move(file), 0, size, std::move(charge)}});
}

void Outbox::Add(Waiting waiting) {
  const std::lock_guard lock(mutex_);
  if (closed_ || abandoned_) return;
  waiting_.push_back(std::move(waiting));
  Wake();
}

void Outbox::Wake() {
  if (std::exchange(asleep_, false) && !abandoned_) sendable_.Post(ClientId{client_});
}

void Outbox::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  Wake();
}

void Outbox::Follow(std::unique_ptr<QueueReader> queue) {
  const std::lock_guard lock(mutex_);
  if (queue_ || sealed_ || closed_ || abandoned_) return;
  queue_ = std::move(queue);
  queue_->SetLimits(limits_);
  if (asked_to_end_) queue_->AskToEnd();
  queue_->Sleep();
}

void Outbox::SetLimits(const QueueLimits& limits) {
  const std::lock_guard lock(mutex_);
  limits_ = limits;
  if (queue_) queue_->SetLimits(limits);
}

std::optional<Outbox::Unfinished> Outbox::Seal() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(sealed_, true) || closed_ || abandoned_) return std::nullopt;
  const std::optional<QueuePiece> last = queue_ ? queue_->Seal() : std::nullopt;
  if (!last) return Unfinished{};
  if (last->last == 0) return Unfinished{last->totals};
  closed_ = true;
  Wake();
  return std::nullopt;
}

std::size_t Outbox::bytes() const {
  const std::lock_guard lock(mutex_);
  std::size_t bytes = bytes_ + (queue_ ? queue_->waiting_bytes() : 0);
  for (const Waiting& waiting : waiting_) bytes += waiting.bytes.size() + waiting.part.size;
  return bytes;
}

bool Outbox::HasNews() const {
  const std::lock_guard lock(mutex_);
  return queue_ && queue_->HasNext();
}

void Outbox::HeardFromClient() {
  const std::lock_guard lock(mutex_);
  asked_to_end_ = framed_.load();
  if (queue_ && asked_to_end_) queue_->AskToEnd();
}

void Outbox::Refill() {
  for (std::size_t turns = pieces_.size(); queue_ && turns < kMaxPieces; ++turns) {
    const std::optional<QueuePiece> next = queue_->Next();
    if (queue_->ended()) closed_ = true;
    if (!next) break;
    const Piece piece{next->header, next->framed != 0, queue_->BytesOf(*next)};
    if (piece.size() > 0) bytes_ += pieces_.emplace_back(piece).size();
  }
  if (queue_ && !queue_->drained()) return;
  while (!waiting_.empty() && bytes_ < kFilePieceSize) TakeWaiting();
}

void Outbox::TakeWaiting() {
  Waiting& next = waiting_.front();
  Piece& piece = pieces_.emplace_back(Piece{.framed = next.framed});
  FilePart& part = next.part;
  piece.storage = part.file
                      ? ReadRange(part.file.get(), part.offset, std::min(part.size, kFilePieceSize))
                      : std::move(next.bytes);
  piece.body = piece.storage;
  piece.header = {next.kind, static_cast<std::uint32_t>(piece.body.size())};
  bytes_ += piece.size();
  if (part.file) {
    part.offset += piece.body.size();
    part.size -= piece.body.size();
    if (piece.body.empty()) return waiting_.clear();  // It has shrunk, so the stream is cut short.
  }
  if (part.size == 0) waiting_.pop_front();
}

std::vector<ByteSpan> Outbox::Peek() {
  const std::lock_guard lock(mutex_);
  Refill();
  if (pieces_.empty() && queue_) {
    queue_->Sleep();
    Refill();
  }
  std::vector<ByteSpan> spans;
  std::size_t skip = sent_of_first_;
  const auto add = [&](ByteSpan span) {
    const std::size_t skipped = std::min(skip, span.size());
    skip -= skipped;
    if (skipped < span.size()) spans.push_back(span.subspan(skipped));
  };
  // A deque that grows at its end leaves its items where they are.
  for (const Piece& piece : pieces_) {
    if (piece.framed) add(std::as_bytes(std::span(&piece.header, 1)));
    add(piece.body);
  }
  asleep_ = spans.empty();
  return spans;
}

void Outbox::Consume(std::size_t count) {
  const std::lock_guard lock(mutex_);
  bytes_ -= count;
  sent_of_first_ += count;
  for (; !pieces_.empty() && sent_of_first_ >= pieces_.front().size(); pieces_.pop_front()) {
    sent_of_first_ -= pieces_.front().size();
  }
  if (queue_) queue_->Sent(count);
}

void Outbox::Abandon() {
  const std::lock_guard lock(mutex_);
  abandoned_ = true;
  pieces_.clear();
  waiting_.clear();
  queue_.reset();
  bytes_ = 0;
}

}  // namespace auxreel
