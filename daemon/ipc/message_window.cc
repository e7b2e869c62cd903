#include "daemon/ipc/message_window.h"

#include <algorithm>
#include <array>
#include <utility>

#include "daemon/ipc/datagram.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxKeptText = 512;

}  // namespace

MessageWindow::MessageWindow(UniqueFd socket, std::span<std::byte> window,
                             std::size_t max_message_bytes, Wait wait)
    : socket_(std::move(socket)),
      window_(window),
      max_message_bytes_(max_message_bytes),
      wait_(std::move(wait)) {}

MessageWindow::MessageWindow(UniqueFd socket, std::span<std::byte> window)
    : socket_(std::move(socket)), window_(window) {}

bool MessageWindow::Receive(const std::function<void(Unpacker&)>& read) {
  received_ = 0;
  if (AwaitBell()) read(*this);
  if (used_ != bell_.size || bell_.more != 0) Invalidate();
  return ok_;
}

std::span<std::byte> MessageWindow::Room(std::size_t wanted) {
  if (used_ == window_.size()) {
    received_ = 0;
    if (Ring({.size = static_cast<std::uint32_t>(used_), .more = 1})) AwaitBell();
    used_ = 0;
  }
  const std::span<std::byte> room =
      window_.subspan(used_, std::min(wanted, window_.size() - used_));
  used_ += room.size();
  return room;
}

ByteSpan MessageWindow::Take(std::size_t wanted) {
  if (used_ == bell_.size && bell_.more != 0 && Ring({})) AwaitBell();
  if (!ok_) return {};
  const ByteSpan piece = window_.subspan(used_, std::min(wanted, bell_.size - used_));
  used_ += piece.size();
  return piece;
}

bool MessageWindow::Ring(const Bell& bell, int file) {
  if (ok_ && !SendDatagram(socket_.get(), std::as_bytes(std::span(&bell, 1)), file)) {
    hung_up_ = errno == EPIPE || errno == ECONNRESET;
    Invalidate();
  }
  return ok_;
}

bool MessageWindow::AwaitBell() {
  std::array<std::byte, kMaxKeptText> room;
  while (ok_ && (!wait_ || wait_())) {
    int file = -1;
    const auto datagram = ReceiveDatagram(socket_.get(), room, wait_ ? nullptr : &file);
    file_.reset(file);
    hung_up_ = !datagram;
    if (hung_up_) break;
    if (datagram->size() != sizeof bell_ || Load<Bell>(datagram->data()).mark != 0) {
      text_ += AsText(*datagram);
      text_.erase(0, text_.size() - std::min(text_.size(), kMaxKeptText));
      continue;
    }
    bell_ = Load<Bell>(datagram->data());
    used_ = 0;
    received_ += bell_.size;
    if (bell_.size > window_.size() || received_ > max_message_bytes_) break;
    return true;
  }
  Invalidate();
  return false;
}

}  // namespace auxreel
