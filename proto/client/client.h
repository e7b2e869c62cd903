// The client library. Every call blocks. RefusalOf() tells the daemon's errors apart.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/client/event.h"
#include "proto/wire/protocol.h"
#include "proto/wire/value.h"

namespace auxreel {

// What follows a successful `subscribe` or `record`. Owned by one thread, but for AskToEnd().
class Stream {
 public:
  // The parameters of the daemon's reply.
  [[nodiscard]] const Value& reply() const { return reply_; }

  // The next event of a `jsonl` stream, and nothing after its end.
  Result<std::optional<Event>> Next();

  // The next bytes of a stream in any format, valid until the next call; empty after its end. A
  // stream that is cut short, or whose recording failed or was displaced, ends in an error.
  Result<ByteSpan> Read();

  // Asks the daemon for the tail and the end marker. Any thread may call it.
  void AskToEnd() const;

  // Takes what the daemon has to say beside the stream.
  void OnNotice(std::function<void(std::string_view)> handler) { on_notice_ = std::move(handler); }

  // The totals, once the stream has ended in order. Null until then.
  [[nodiscard]] const Value& end() const { return end_; }

 private:
  friend class Client;

  explicit Stream(UniqueFd socket);

  Result<> Exchange(const Request& request);
  Result<> Fill();
  Result<std::string> Take(std::size_t size);
  Result<> ReadFrameHeader();

  UniqueFd socket_;
  Bytes buffer_;
  ByteSpan unread_;
  std::size_t data_left_ = 0;  // Of the current frame.
  std::string lines_;
  std::size_t line_start_ = 0;
  Value reply_;
  Value end_;
  std::function<void(std::string_view)> on_notice_;
};

// Each request has a connection of its own.
class Client {
 public:
  // See SocketPath() for the default.
  explicit Client(const std::string& socket = {}) : path_(SocketPath(socket)) {}

  // `parameters` are those of docs/protocol.md, such as a filter. The format defaults to jsonl.
  [[nodiscard]] Result<Stream> Subscribe(std::string_view recording,
                                         Value parameters = Value::Object()) const;

  // A private recording, which ends with the stream.
  [[nodiscard]] Result<Stream> Record(Value parameters) const;

  // Any request that is answered by one reply: `status`, `start`, `stop`.
  [[nodiscard]] Result<Value> Call(const Request& request) const;

  // Any request that is answered by a stream.
  [[nodiscard]] Result<Stream> Open(Request request) const;

 private:
  [[nodiscard]] Result<Stream> Send(const Request& request) const;

  std::string path_;
};

}  // namespace auxreel
