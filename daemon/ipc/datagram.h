// Datagrams on a Unix socket, each of which can carry a descriptor. Any thread may call these.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

// Both ends keep the bounds of datagrams, tell when the other is closed, and close on exec.
struct SocketPair {
  static Result<SocketPair> Open();

  UniqueFd ours;
  UniqueFd theirs;
};

// Never waits. False if the other end is closed, or takes no more.
bool SendDatagram(int socket, ByteSpan bytes, int file = -1);

// Waits for one, and gives as much of it as fits in `room`. Nothing if the other end is closed.
// `file` gets the descriptor that came with it, or -1; without `file`, the kernel drops it.
std::optional<ByteSpan> ReceiveDatagram(int socket, std::span<std::byte> room, int* file = nullptr);

}  // namespace auxreel
