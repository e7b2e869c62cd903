// The queue of what is still to be sent to one client: the reply, then any stream. A recording's
// thread fills it and keeps it within bounds, unless the server has the whole answer. The server's
// thread empties it. Thread-safe.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "daemon/budget.h"
#include "daemon/mailbox.h"
#include "proto/wire/protocol.h"

namespace auxreel {

using ClientId = std::uint64_t;

class Outbox {
 public:
  // Posts `client` to `sendable` when there is something new for a connection that had found
  // nothing.
  Outbox(ClientId client, Mailbox<ClientId>& sendable) : client_(client), sendable_(sendable) {}

  [[nodiscard]] ClientId client() const { return client_; }

  // The side that fills it.

  void Reply(const Result<Value>& parameters);
  void ReplyAndClose(const Result<Value>& parameters);

  // From here on each piece gets a FrameHeader. Without, notices and totals are left out.
  void UseFrames() { framed_ = true; }
  void Send(SharedBytes data);
  void SendMessage(FrameHeader::Kind kind, std::string_view text);

  // Nothing more will come.
  void Close();

  // False if it still holds more than `bytes` after `limit`.
  bool WaitUntilAtMost(std::size_t bytes, std::chrono::nanoseconds limit);

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] bool abandoned() const { return abandoned_; }
  [[nodiscard]] bool asked_to_end() const { return asked_to_end_; }
  [[nodiscard]] bool closed() const { return closed_; }

  // The side that empties it.

  // The first pieces, valid until Consume() or Abandon().
  [[nodiscard]] std::vector<ByteSpan> Peek();
  void Consume(std::size_t count);

  // The client sent something after its request, which in a framed stream asks for the end.
  void HeardFromClient() { asked_to_end_ = framed_.load(); }

  // The client is gone.
  void Abandon();

 private:
  struct Piece {
    FrameHeader header;
    bool framed = false;
    SharedBytes body;
  };

  void Add(Piece piece);
  void Wake();

  const ClientId client_;
  Mailbox<ClientId>& sendable_;
  std::mutex mutex_;
  std::condition_variable shrunk_;
  std::deque<Piece> pieces_;
  std::atomic<std::size_t> bytes_ = 0;
  std::size_t sent_of_first_ = 0;
  std::size_t awaited_bytes_ = 0;
  bool asleep_ = true;
  std::atomic<bool> framed_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> asked_to_end_ = false;
};

}  // namespace auxreel
