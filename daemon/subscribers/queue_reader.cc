#include "daemon/subscribers/queue_reader.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace auxreel {
namespace {

// Far more than an honest queue holds. Links can form a ring.
constexpr std::uint64_t kMaxSealedPieces = 1 << 20;

bool LiesWithin(ByteSpan memory, std::uint64_t offset, std::uint64_t size) {
  return offset <= memory.size() && size <= memory.size() - offset;
}

template <typename T>
T* ObjectAt(std::span<std::byte> memory, std::uint64_t offset) {
  if (offset == 0 || offset % kQueueAlignment != 0 || !LiesWithin(memory, offset, sizeof(T))) {
    return nullptr;
  }
  return reinterpret_cast<T*>(&memory[offset]);
}

// Without the barrier, a compiler may read a field again after it has been checked.
QueuePiece CopyOnce(const QueuePiece& shared) {
  QueuePiece copy = shared;
  asm volatile("" : "+m"(copy));
  return copy;
}

}  // namespace

std::unique_ptr<QueueReader> QueueReader::Open(std::span<std::byte> memory,
                                               std::shared_ptr<const void> owner,
                                               std::uint64_t offset) {
  auto* head = ObjectAt<QueueHead>(memory, offset);
  if (head == nullptr) return nullptr;
  return std::unique_ptr<QueueReader>(new QueueReader(memory, std::move(owner), *head));
}

QueueReader::~QueueReader() {
  ++head_.wakeups;
  head_.released = 1;
  syscall(SYS_futex, &head_.wakeups, FUTEX_WAKE, 1);
}

const QueueNode* QueueReader::NodeAt(std::uint64_t offset) const {
  return ObjectAt<QueueNode>(memory_, offset);
}

std::optional<QueuePiece> QueueReader::Next() {
  if (!HasNext()) return std::nullopt;
  const QueueNode* node = NodeAt(*link_);
  const QueuePiece piece = node != nullptr ? CopyOnce(node->piece) : QueuePiece();
  const bool sound = node != nullptr && LiesWithin(memory_, piece.offset, piece.size);
  ended_ = !sound || piece.last != 0;
  left_ = ended_ ? 0 : left_ - 1;
  if (!sound) return std::nullopt;
  link_ = &node->next;
  given_bytes_ += piece.size + (piece.framed != 0 ? sizeof piece.header : 0);
  return latest_ = piece;
}

ByteSpan QueueReader::BytesOf(const QueuePiece& piece) const {
  return memory_.subspan(piece.offset, piece.size);
}

void QueueReader::Sent(std::uint64_t count) {
  head_.sent_bytes = sent_bytes_ = std::min(sent_bytes_ + count, given_bytes_);
  if (const std::uint64_t awaited = head_.awaited_bytes; awaited != 0 && sent_bytes_ >= awaited) {
    WakeWorker();
  }
}

void QueueReader::WakeWorker() {
  ++head_.wakeups;
  syscall(SYS_futex, &head_.wakeups, FUTEX_WAKE, 1);
}

std::uint64_t QueueReader::waiting_bytes() const {
  const std::uint64_t linked = std::max(head_.linked_bytes.load(), given_bytes_);
  return drained() ? 0 : std::min<std::uint64_t>(linked - given_bytes_, memory_.size());
}

std::optional<QueuePiece> QueueReader::Seal() {
  std::optional<QueuePiece> last = latest_;
  const std::uint64_t most = std::min(left_, kMaxSealedPieces);
  left_ = 0;
  for (const QueueNode* node = NodeAt(*link_); node != nullptr && left_ < most;
       node = NodeAt(node->next)) {
    last = CopyOnce(node->piece);
    ++left_;
  }
  return last;
}

void QueueReader::SetLimits(const QueueLimits& limits) {
  head_.room = limits.room;
  head_.user_room = limits.user_room;
  head_.least_room = limits.least_room;
}

}  // namespace auxreel
