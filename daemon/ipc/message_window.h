// Messages between the daemon and a worker, who take strict turns. A message is written straight
// into a window of shared memory, and a datagram then hands the window to the other side:
//
//   sender     fill, Bell{more}          fill, Bell{size} with any descriptor
//   receiver                    read, Bell{}                                  read
//
// Each byte is read from the window once, so a sender who goes on writing gains nothing. Any other
// datagram is text: the socket is the worker's standard error too. Owned by one thread at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "base/unique_fd.h"
#include "daemon/ipc/codec.h"

namespace auxreel {

class MessageWindow final : private Packer, private Unpacker {
 public:
  // Returns when the socket can be read, or false to give up.
  using Wait = std::function<bool()>;

  // The daemon's end, which takes no descriptor and no message over `max_message_bytes`.
  MessageWindow(UniqueFd socket, std::span<std::byte> window, std::size_t max_message_bytes,
                Wait wait);

  // The worker's end, which waits for ever.
  MessageWindow(UniqueFd socket, std::span<std::byte> window);

  // These two return false if the other side is gone, or broke the rules. That is for good.

  template <typename... T>
  bool Send(int file, const T&... values) {
    used_ = 0;
    Pack(*this, values...);
    return Ring({.size = static_cast<std::uint32_t>(used_)}, file);
  }

  // `read` must take all of the message, and no more.
  bool Receive(const std::function<void(Unpacker&)>& read);

  // The descriptor that came with the last message.
  UniqueFd TakeFile() { return std::move(file_); }

  [[nodiscard]] int socket() const { return socket_.get(); }
  [[nodiscard]] bool hung_up() const { return hung_up_; }

  // The end of what the worker has written to its standard error.
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  struct Bell {
    std::uint32_t mark = 0;  // Text has no such bytes.
    std::uint32_t size = 0;
    std::uint32_t more = 0;
  };

  std::span<std::byte> Room(std::size_t wanted) override;
  ByteSpan Take(std::size_t wanted) override;
  void Invalidate() override { ok_ = false; }
  [[nodiscard]] bool ok() const override { return ok_; }

  bool Ring(const Bell& bell, int file = -1);
  bool AwaitBell();

  const UniqueFd socket_;
  const std::span<std::byte> window_;
  const std::size_t max_message_bytes_ = SIZE_MAX;
  const Wait wait_;

  Bell bell_;                 // The last that came.
  std::size_t used_ = 0;      // Of the window, by writing or by reading.
  std::size_t received_ = 0;  // Of this message.
  UniqueFd file_;
  std::string text_;
  bool ok_ = true;
  bool hung_up_ = false;
};

}  // namespace auxreel
