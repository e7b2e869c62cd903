#include "daemon/subscribers/queue_writer.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <new>

namespace auxreel {

QueueWriter::QueueWriter(QueueMemory& memory, uid_t user, bool framed)
    : memory_(memory),
      user_(user),
      framed_(framed),
      head_block_(memory.Allocate(sizeof(QueueHead))),
      head_(*new (memory.AddressOf(head_block_)) QueueHead()) {}

QueueNode& QueueWriter::NodeOf(const Linked& piece) const {
  return *std::launder(reinterpret_cast<QueueNode*>(memory_.AddressOf(piece.node)));
}

void QueueWriter::AddReply(const Result<Value>& parameters) {
  Add(memory_.Copy(AsBytes(ReplyLine(parameters))), FrameHeader::Kind::kData, /*framed=*/false);
}

void QueueWriter::AddData(const QueueMemory::Block& data) {
  if (data->size > 0) Add(data, FrameHeader::Kind::kData, framed_);
}

void QueueWriter::AddMessage(FrameHeader::Kind kind, std::string_view text) {
  if (framed_) Add(memory_.Copy(AsBytes(text)), kind, /*framed=*/true);
}

void QueueWriter::Add(const QueueMemory::Block& data, FrameHeader::Kind kind, bool framed) {
  added_bytes_ += data->size + (framed ? sizeof(FrameHeader) : 0);
  const Linked piece{memory_.Allocate(sizeof(QueueNode)), memory_.HoldFor(user_, data),
                     added_bytes_};
  new (memory_.AddressOf(piece.node))
      QueueNode{.piece = {.offset = data->offset,
                          .size = data->size,
                          .header = {kind, static_cast<std::uint32_t>(data->size)},
                          .framed = framed}};
  if (uncommitted_++ > 0) NodeOf(pieces_.back()).next = piece.node->offset;
  pieces_.push_back(piece);
}

void QueueWriter::Commit(const StreamTotals& totals) {
  if (uncommitted_ == 0) return;
  const std::size_t first = pieces_.size() - std::exchange(uncommitted_, 0);
  NodeOf(pieces_.back()).piece.totals = totals;
  head_.linked_bytes = added_bytes_;
  (first == 0 ? head_.first : NodeOf(pieces_[first - 1]).next) = pieces_[first].node->offset;
  if (head_.asleep.exchange(0) != 0) memory_.RingDoorbell();
  Collect();
}

void QueueWriter::Close(const StreamTotals& totals) {
  if (uncommitted_ == 0) Add(memory_.Allocate(0), FrameHeader::Kind::kData, /*framed=*/false);
  NodeOf(pieces_.back()).piece.last = 1;
  closed_ = true;
  Commit(totals);
}

// The daemon looks for the next piece in the node of the last one that it took, so that one stays.
void QueueWriter::Collect() {
  const std::uint64_t sent = released() ? UINT64_MAX : head_.sent_bytes.load();
  while (pieces_.size() > uncommitted_ && pieces_[0].end <= sent) {
    pieces_[0].data.reset();
    if (pieces_.size() == uncommitted_ + 1 || pieces_[1].end > sent) break;
    if (pieces_[1].end == pieces_[0].end) break;  // It is empty, and may not have been taken.
    pieces_.pop_front();
  }
}

std::uint64_t QueueWriter::bytes() const {
  return released() ? 0 : added_bytes_ - head_.sent_bytes;
}

std::uint64_t QueueWriter::room() const {
  const bool tight = memory_.is_short() || memory_.HeldBy(user_) > head_.user_room;
  return tight ? std::min(head_.room.load(), head_.least_room.load()) : head_.room.load();
}

bool QueueWriter::WaitUntilAtMost(std::uint64_t bytes, std::chrono::nanoseconds limit) {
  const std::uint32_t wakeups = head_.wakeups;
  head_.awaited_bytes = added_bytes_ - std::min(added_bytes_, bytes);
  if (this->bytes() > bytes) {
    const timespec time{limit / std::chrono::seconds(1), (limit % std::chrono::seconds(1)).count()};
    syscall(SYS_futex, &head_.wakeups, FUTEX_WAIT, wakeups, &time);
  }
  head_.awaited_bytes = 0;
  Collect();
  return this->bytes() <= bytes;
}

}  // namespace auxreel
