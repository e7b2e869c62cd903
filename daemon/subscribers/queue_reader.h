// The daemon's end of a subscriber's queue in a worker's memory. Whatever the worker writes there,
// it yields only bytes of that memory, and holds a fixed amount of its own. Used under the lock of
// its Outbox.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "daemon/subscribers/queue_layout.h"

namespace auxreel {

class QueueReader {
 public:
  // `owner` keeps `memory` mapped. Null if no queue can be at `offset`.
  static std::unique_ptr<QueueReader> Open(std::span<std::byte> memory,
                                           std::shared_ptr<const void> owner, std::uint64_t offset);

  QueueReader(const QueueReader&) = delete;
  QueueReader& operator=(const QueueReader&) = delete;
  ~QueueReader();  // Tells the worker that the client is gone.

  // The next piece, if there is one by now. BytesOf() it stay until they are Sent().
  std::optional<QueuePiece> Next();
  [[nodiscard]] ByteSpan BytesOf(const QueuePiece& piece) const;

  // That many more bytes have gone to the client. Those beyond the queue's are ignored.
  void Sent(std::uint64_t count);

  // Has the worker ring for the next piece. Call Next() once more after this.
  void Sleep() { head_.asleep = 1; }

  [[nodiscard]] bool HasNext() const { return left_ > 0 && *link_ != 0; }
  [[nodiscard]] std::uint64_t waiting_bytes() const;  // That Next() has yet to give.

  // Next() has given all that it ever will; and whether the stream is over with that.
  [[nodiscard]] bool drained() const { return left_ == 0; }
  [[nodiscard]] bool ended() const { return ended_; }

  // Takes no piece that is linked after this call. Returns the last one before, if there is any.
  std::optional<QueuePiece> Seal();

  void SetLimits(const QueueLimits& limits);
  void AskToEnd() { head_.asked_to_end = 1; }

 private:
  QueueReader(std::span<std::byte> memory, std::shared_ptr<const void> owner, QueueHead& head)
      : memory_(memory), owner_(std::move(owner)), head_(head), link_(&head.first) {}

  [[nodiscard]] const QueueNode* NodeAt(std::uint64_t offset) const;
  void WakeWorker();

  const std::span<std::byte> memory_;
  const std::shared_ptr<const void> owner_;
  QueueHead& head_;
  const std::atomic<std::uint64_t>* link_;  // To the next piece.
  std::optional<QueuePiece> latest_;
  std::uint64_t left_ = UINT64_MAX;  // The most pieces that can still come.
  std::uint64_t given_bytes_ = 0;
  std::uint64_t sent_bytes_ = 0;
  bool ended_ = false;
};

}  // namespace auxreel
