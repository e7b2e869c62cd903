// The worker's end of one subscriber's queue: the reply, and then the stream. What is added reaches
// the client at the next Commit(), all of it or none. Owned by the worker's main thread, which must
// keep it until it is released().
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <string_view>

#include "base/result.h"
#include "daemon/subscribers/queue_layout.h"
#include "daemon/subscribers/queue_memory.h"

namespace auxreel {

class QueueWriter {
 public:
  // With `framed`, each piece after the reply gets a FrameHeader. Without, messages are left out.
  QueueWriter(QueueMemory& memory, uid_t user, bool framed);

  [[nodiscard]] std::uint64_t offset() const { return head_block_->offset; }  // For the daemon.

  void AddReply(const Result<Value>& parameters);
  void AddData(const QueueMemory::Block& data);
  void AddMessage(FrameHeader::Kind kind, std::string_view text);

  void Commit(const StreamTotals& totals);
  void Close(const StreamTotals& totals);  // The last Commit().

  // Frees what has been sent.
  void Collect();

  // False if it still holds more than `bytes` after `limit`.
  bool WaitUntilAtMost(std::uint64_t bytes, std::chrono::nanoseconds limit);

  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] std::uint64_t room() const;  // How many it may hold just now.
  [[nodiscard]] bool released() const { return head_.released != 0; }  // The client is gone.
  [[nodiscard]] bool asked_to_end() const { return head_.asked_to_end != 0; }
  [[nodiscard]] bool closed() const { return closed_; }

 private:
  struct Linked {
    QueueMemory::Block node;
    QueueMemory::Block data;
    std::uint64_t end = 0;  // The bytes of the stream up to and with it.
  };

  void Add(const QueueMemory::Block& data, FrameHeader::Kind kind, bool framed);
  [[nodiscard]] QueueNode& NodeOf(const Linked& piece) const;

  QueueMemory& memory_;
  const uid_t user_;
  const bool framed_;
  const QueueMemory::Block head_block_;
  QueueHead& head_;

  std::deque<Linked> pieces_;
  std::size_t uncommitted_ = 0;  // The last of `pieces_`.
  std::uint64_t added_bytes_ = 0;
  bool closed_ = false;
};

}  // namespace auxreel
