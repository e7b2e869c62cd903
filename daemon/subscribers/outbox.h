// What is still to be sent to one client: the reply, then any stream. It comes from the server
// itself, or from a queue that a worker fills and keeps within bounds. The server's thread empties
// it. Thread-safe.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "daemon/mailbox.h"
#include "daemon/subscribers/queue_reader.h"
#include "proto/wire/protocol.h"

namespace auxreel {

using ClientId = std::uint64_t;

class Outbox {
 public:
  // Posts `client` to `sendable` when there is something new for a connection that had found
  // nothing. A worker rings its own doorbell instead: see HasNews().
  Outbox(ClientId client, Mailbox<ClientId>& sendable) : client_(client), sendable_(sendable) {}

  [[nodiscard]] ClientId client() const { return client_; }

  // The side that fills it.

  void Reply(const Result<Value>& parameters);
  void ReplyAndClose(const Result<Value>& parameters);

  // From here on each piece gets a FrameHeader. Without, notices and totals are left out.
  void UseFrames() { framed_ = true; }
  void Send(Bytes data);
  void SendMessage(FrameHeader::Kind kind, std::string_view text);

  // The file is read as the client takes it. `charge` is held until then.
  void SendFile(UniqueFd file, std::uint64_t size, std::shared_ptr<const void> charge);

  // Nothing more will come.
  void Close();

  // Sends what a worker queues, the reply included. Only the first call counts.
  void Follow(std::unique_ptr<QueueReader> queue);
  void SetLimits(const QueueLimits& limits);

  struct Unfinished {
    std::optional<StreamTotals> totals;  // Nothing if the client has not had its reply.
  };

  // Takes no more from the worker; what is sent from here on follows what that had queued. Nothing
  // if the stream needs no more, or has been sealed before.
  std::optional<Unfinished> Seal();

  // Has the server hang up on the client.
  void Evict() { evicted_ = true; }

  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] bool framed() const { return framed_; }
  [[nodiscard]] bool abandoned() const { return abandoned_; }
  [[nodiscard]] bool asked_to_end() const { return asked_to_end_; }
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] bool evicted() const { return evicted_; }

  // The side that empties it.

  // The first pieces, valid until Consume() or Abandon().
  [[nodiscard]] std::vector<ByteSpan> Peek();
  void Consume(std::size_t count);

  // Whether the worker has queued something that Peek() has not seen.
  [[nodiscard]] bool HasNews() const;

  // The client sent something after its request, which in a framed stream asks for the end.
  void HeardFromClient();

  // The client is gone.
  void Abandon();

 private:
  struct Piece {
    FrameHeader header;
    bool framed = false;
    ByteSpan body;
    Bytes storage;  // Of `body`, unless that is in the worker's queue.

    [[nodiscard]] std::size_t size() const { return (framed ? sizeof header : 0) + body.size(); }
  };

  struct FilePart {
    UniqueFd file;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    std::shared_ptr<const void> charge;
  };

  // One of our own, until its turn has come.
  struct Waiting {
    FrameHeader::Kind kind = FrameHeader::Kind::kData;
    bool framed = false;
    Bytes bytes;
    FilePart part;  // If it has a file, in the place of `bytes`.
  };

  void Add(Waiting waiting);
  void Refill();
  void TakeWaiting();
  void Wake();

  const ClientId client_;
  Mailbox<ClientId>& sendable_;
  mutable std::mutex mutex_;
  std::deque<Piece> pieces_;  // They are being sent. Then come `queue_`, and `waiting_`.
  std::unique_ptr<QueueReader> queue_;
  std::deque<Waiting> waiting_;
  QueueLimits limits_;
  std::size_t bytes_ = 0;  // In `pieces_`.
  std::size_t sent_of_first_ = 0;
  bool asleep_ = true;
  bool sealed_ = false;
  std::atomic<bool> framed_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> asked_to_end_ = false;
  std::atomic<bool> evicted_ = false;
};

}  // namespace auxreel
