#include "proto/wire/unix_socket.h"

#include <sys/socket.h>

namespace auxreel {

Result<sockaddr_un> SocketAddress(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return Fail(ErrorKind::kUsage, "the socket's path, {}, is longer than {} bytes.", path,
                sizeof address.sun_path - 1);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Result<UniqueFd> ConnectTo(const std::string& path) {
  AUXREEL_ASSIGN(const sockaddr_un address, SocketAddress(path));
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  if (!fd || TEMP_FAILURE_RETRY(connect(fd.get(), generic, sizeof address)) != 0) {
    return FailErrno("cannot connect to {}", path);
  }
  return fd;
}

}  // namespace auxreel
