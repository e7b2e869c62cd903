#include "daemon/server/connection.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include <array>

#include "base/units.h"
#include "daemon/log.h"

namespace auxreel {

Connection::Connection(int socket, Peer peer, Service& service, std::shared_ptr<Outbox> outbox)
    : socket_(socket), peer_(std::move(peer)), service_(service), outbox_(std::move(outbox)) {
  // Fewer and larger writes. The kernel cuts this down to net.core.wmem_max.
  const int size = 256 << 10;
  setsockopt(socket_, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
}

Connection::~Connection() {
  outbox_->Abandon();
  service_.Release(peer_);
}

void Connection::Refuse(const Failure& failure) {
  answered_ = true;
  request_ = {};
  LogFor(peer_.uid, LogLevel::kInfo, "refused uid {}: {}", peer_.uid, failure.value().message);
  outbox_->ReplyAndClose(failure);
}

Connection::Next Connection::Read(WaitLimit& wait_limit) {
  std::array<char, 16 << 10> buffer;
  ssize_t count = 0;
  wait_limit.During([&] { count = recv(socket_, buffer.data(), buffer.size(), MSG_DONTWAIT); });
  if (count < 0) return errno == EAGAIN || errno == EINTR ? Next::kWait : Next::kHangUp;
  const std::string_view text(buffer.data(), static_cast<std::size_t>(count));
  if (count == 0 && !answered_ && request_.empty()) return Next::kHangUp;

  std::string_view after = text;
  if (!answered_) {
    const std::size_t newline = text.find('\n');
    request_ += text.substr(0, newline);
    after = newline == std::string_view::npos ? "" : text.substr(newline + 1);
    if (request_.size() > kMaxRequestBytes) {
      Refuse(auxreel::Refuse(Refusal::kBadRequest, "the request is longer than {}.",
                             FormatSize(kMaxRequestBytes)));
      return Next::kRest;
    }
    if (newline == std::string_view::npos && count > 0) return Next::kAgain;
    answered_ = true;
    service_.Handle(std::exchange(request_, {}), peer_, outbox_);
  }
  if (after.empty()) return count == 0 ? Next::kRest : Next::kAgain;
  outbox_->HeardFromClient();
  service_.Review();
  return Next::kRest;
}

Connection::Next Connection::Write() {
  const bool closed = outbox_->closed();
  std::vector<iovec> pieces;
  std::size_t size = 0;
  for (const ByteSpan span : outbox_->Peek()) {
    pieces.push_back({const_cast<std::byte*>(span.data()), span.size()});
    size += span.size();
  }
  if (pieces.empty()) {
    progress_at_ = Clock::now();
    // It may have been closed between our two looks, while we were still awake to it.
    return closed ? Next::kHangUp : outbox_->closed() ? Next::kAgain : Next::kRest;
  }
  const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
  const ssize_t sent = sendmsg(socket_, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN || errno == EINTR ? Next::kWait : Next::kHangUp;
  outbox_->Consume(static_cast<std::size_t>(sent));
  progress_at_ = Clock::now();
  return static_cast<std::size_t>(sent) < size ? Next::kWait : Next::kAgain;
}

bool Connection::Tick(std::chrono::nanoseconds stall_timeout) {
  if (outbox_->evicted()) return false;
  if (!answered_ && Clock::now() > opened_at_ + kRequestDeadline) {
    Refuse(auxreel::Refuse(Refusal::kTimeout, "no whole request came within {} seconds.",
                           kRequestDeadline.count()));
  }
  if (outbox_->bytes() == 0) progress_at_ = Clock::now();
  if (Clock::now() < progress_at_ + stall_timeout) return true;

  // The kernel reports room only when there is plenty, which a slow reader takes long to make.
  const Clock::time_point before = progress_at_;
  if (Write() != Next::kHangUp && progress_at_ != before) return true;
  LogFor(peer_.uid, LogLevel::kWarning, "dropped a client of uid {}: it has read nothing for {}",
         peer_.uid, FormatDuration(stall_timeout));
  return false;
}

}  // namespace auxreel
