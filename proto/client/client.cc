#include "proto/client/client.h"

#include <sys/socket.h>

#include <algorithm>

#include "proto/wire/unix_socket.h"

namespace auxreel {
namespace {

constexpr std::size_t kBufferSize = 256 << 10;
constexpr std::size_t kMaxMessageSize = 64 << 20;

// A daemon that refuses us closes at once. Its reply says more than EPIPE would, so go on to it.
void SendAll(int socket, std::string_view text) {
  while (!text.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(send(socket, text.data(), text.size(), MSG_NOSIGNAL));
    if (sent < 0) return;
    text.remove_prefix(static_cast<std::size_t>(sent));
  }
}

Failure WithRemedy(Error error) {
  if (error.errnum == ENOENT || error.errnum == ECONNREFUSED) {
    error.message +=
        ".\nThe daemon is not running there. Start it (systemctl start auxreel, or auxreeld), name "
        "its socket with --socket, or record without it: auxreel capture.";
  } else if (error.errnum == EACCES) {
    error.message += ".\nJoin the socket's group (sudo adduser $USER auxreel), and log in again.";
  }
  return Failure(std::move(error));
}

}  // namespace

Stream::Stream(UniqueFd socket) : socket_(std::move(socket)), buffer_(kBufferSize) {}

Result<> Stream::Fill() {
  if (!unread_.empty()) return {};
  const ssize_t count = TEMP_FAILURE_RETRY(read(socket_.get(), buffer_.data(), buffer_.size()));
  if (count > 0) {
    unread_ = ByteSpan(buffer_).first(static_cast<std::size_t>(count));
    return {};
  }
  if (reply_.null()) return Fail("the daemon closed the connection without a reply. See its log.");
  return Fail(ErrorKind::kDamaged,
              "the stream was cut short: the daemon died, or dropped this client because it had "
              "stopped reading.");
}

Result<std::string> Stream::Take(std::size_t size) {
  if (size > kMaxMessageSize) return Fail("the daemon sent a message of {} bytes.", size);
  std::string text;
  while (text.size() < size) {
    AUXREEL_TRY(Fill());
    const std::size_t count = std::min(size - text.size(), unread_.size());
    text += AsText(unread_.first(count));
    unread_ = unread_.subspan(count);
  }
  return text;
}

Result<> Stream::Exchange(const Request& request) {
  SendAll(socket_.get(), RequestLine(request));
  std::string line;
  while (!line.ends_with('\n') && line.size() < kMaxMessageSize) {
    AUXREEL_TRY(Fill());
    const std::size_t last = std::min(AsText(unread_).find('\n'), unread_.size() - 1);
    AUXREEL_ASSIGN(const std::string piece, Take(last + 1));
    line += piece;
  }
  AUXREEL_ASSIGN(reply_, ParseReply(line));
  return {};
}

Result<> Stream::ReadFrameHeader() {
  AUXREEL_ASSIGN(const std::string bytes, Take(sizeof(FrameHeader)));
  const auto header = Load<FrameHeader>(bytes.data());
  if (header.kind == FrameHeader::Kind::kData) {
    data_left_ = header.size;
    return {};
  }
  AUXREEL_ASSIGN(const std::string body, Take(header.size));
  if (header.kind == FrameHeader::Kind::kNotice && on_notice_) on_notice_(body);
  if (header.kind == FrameHeader::Kind::kEnd) {
    AUXREEL_ASSIGN(end_, ParseJson(body));
  }
  return {};
}

Result<ByteSpan> Stream::Read() {
  while (data_left_ == 0 && end_.null()) AUXREEL_TRY(ReadFrameHeader());
  if (data_left_ == 0) {
    const std::string& outcome = end_["outcome"].text;
    if (outcome == "done") return ByteSpan();
    return Fail(outcome == "damaged" ? ErrorKind::kDamaged : ErrorKind::kFailed, "{}",
                end_["reason"].text);
  }
  AUXREEL_TRY(Fill());
  const ByteSpan data = unread_.first(std::min(data_left_, unread_.size()));
  unread_ = unread_.subspan(data.size());
  data_left_ -= data.size();
  return data;
}

Result<std::optional<Event>> Stream::Next() {
  std::size_t end = 0;
  while ((end = lines_.find('\n', line_start_)) == std::string::npos) {
    lines_.erase(0, std::exchange(line_start_, 0));
    AUXREEL_ASSIGN(const ByteSpan bytes, Read());
    if (bytes.empty()) return std::nullopt;
    lines_ += AsText(bytes);
  }
  const std::size_t start = std::exchange(line_start_, end + 1);
  return ParseEvent(std::string_view(lines_).substr(start, end - start));
}

void Stream::AskToEnd() const { SendAll(socket_.get(), "."); }

Result<Stream> Client::Send(const Request& request) const {
  auto socket = ConnectTo(path_);
  if (!socket) return WithRemedy(socket.error());
  Stream stream(*std::move(socket));
  AUXREEL_TRY(stream.Exchange(request));
  return stream;
}

Result<Stream> Client::Open(Request request) const {
  request.parameters.Set("framed", Value::Bool(true));
  return Send(request);
}

Result<Stream> Client::Subscribe(std::string_view recording, Value parameters) const {
  return Open({"subscribe", parameters.Set("recording", Value::Text(recording))});
}

Result<Stream> Client::Record(Value parameters) const {
  return Open({"record", std::move(parameters)});
}

Result<Value> Client::Call(const Request& request) const {
  AUXREEL_ASSIGN(const Stream stream, Send(request));
  return stream.reply();
}

}  // namespace auxreel
