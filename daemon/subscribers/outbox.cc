#include "daemon/subscribers/outbox.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxSpans = 128;

SharedBytes BytesOf(std::string_view text) {
  return std::make_shared<const Bytes>(AsBytes(text).begin(), AsBytes(text).end());
}

std::size_t HeaderSize(bool framed) { return framed ? sizeof(FrameHeader) : 0; }

}  // namespace

void Outbox::Reply(const Result<Value>& parameters) {
  SharedBytes line = BytesOf(ReplyLine(parameters));
  const std::lock_guard lock(mutex_);
  Add({.body = std::move(line)});
}

void Outbox::ReplyAndClose(const Result<Value>& parameters) {
  Reply(parameters);
  Close();
}

void Outbox::Send(SharedBytes data) {
  if (data->empty()) return;
  const FrameHeader header{.size = static_cast<std::uint32_t>(data->size())};
  const std::lock_guard lock(mutex_);
  Add({header, framed_, std::move(data)});
}

void Outbox::SendMessage(FrameHeader::Kind kind, std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (framed_) Add({{kind, static_cast<std::uint32_t>(text.size())}, true, BytesOf(text)});
}

void Outbox::Add(Piece piece) {
  if (closed_ || abandoned_) return;
  bytes_ += HeaderSize(piece.framed) + piece.body->size();
  pieces_.push_back(std::move(piece));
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

bool Outbox::WaitUntilAtMost(std::size_t bytes, std::chrono::nanoseconds limit) {
  std::unique_lock lock(mutex_);
  awaited_bytes_ = bytes;
  return shrunk_.wait_for(lock, limit, [&] { return bytes_ <= bytes; });
}

std::vector<ByteSpan> Outbox::Peek() {
  const std::lock_guard lock(mutex_);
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
    add(*piece.body);
    if (spans.size() >= kMaxSpans) break;
  }
  asleep_ = spans.empty();
  return spans;
}

void Outbox::Consume(std::size_t count) {
  const std::lock_guard lock(mutex_);
  bytes_ -= count;
  sent_of_first_ += count;
  while (!pieces_.empty()) {
    const std::size_t size = HeaderSize(pieces_.front().framed) + pieces_.front().body->size();
    if (sent_of_first_ < size) break;
    sent_of_first_ -= size;
    pieces_.pop_front();
  }
  if (bytes_ <= awaited_bytes_) shrunk_.notify_all();
}

void Outbox::Abandon() {
  const std::lock_guard lock(mutex_);
  abandoned_ = true;
  pieces_.clear();
  bytes_ = 0;
  shrunk_.notify_all();
}

}  // namespace auxreel
