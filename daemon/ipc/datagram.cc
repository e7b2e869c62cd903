#include "daemon/ipc/datagram.h"

#include <sys/socket.h>

#include <array>

namespace auxreel {
namespace {

struct FileControl {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> bytes{};

  void AttachTo(msghdr& message) {
    message.msg_control = bytes.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }
};

}  // namespace

Result<SocketPair> SocketPair::Open() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FailErrno("cannot make a socket");
  }
  return SocketPair{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

bool SendDatagram(int socket, ByteSpan bytes, int file) {
  constexpr int kFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
  // A worker may not call sendmsg(), so that it cannot pass descriptors on.
  if (file < 0) return send(socket, bytes.data(), bytes.size(), kFlags) >= 0;

  iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  FileControl control;
  control.AttachTo(message);
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  Store(CMSG_DATA(header), file);
  return sendmsg(socket, &message, kFlags) >= 0;
}

std::optional<ByteSpan> ReceiveDatagram(int socket, std::span<std::byte> room, int* file) {
  iovec data{room.data(), room.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  FileControl control;
  if (file != nullptr) control.AttachTo(message);
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
  if (size <= 0) return std::nullopt;
  if (file != nullptr) {
    const cmsghdr* header = CMSG_FIRSTHDR(&message);
    *file = header != nullptr ? Load<int>(CMSG_DATA(header)) : -1;
  }
  return room.first(static_cast<std::size_t>(size));
}

}  // namespace auxreel
