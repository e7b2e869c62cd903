#include "daemon/server/listener.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>

#include <systemd/sd-daemon.h>

#include "daemon/access/peer.h"
#include "proto/wire/unix_socket.h"

namespace auxreel {
namespace {

// A descriptor that a client sends would be closed on the server's thread, within its WaitLimit.
// Linux can refuse them since 6.16, and connections inherit that.
void RefuseDescriptors(int socket) {
  constexpr int kPassRights = 83;  // SO_PASSRIGHTS.
  const int off = 0;
  setsockopt(socket, SOL_SOCKET, kPassRights, &off, sizeof off);
}

Result<> RemoveIfStale(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return {};
  if (!S_ISSOCK(status.st_mode)) {
    return Fail("{} exists and is not a socket.\nName another path with --socket.", path);
  }
  const auto probe = ConnectTo(path);
  if (probe) {
    return Fail("another daemon is listening on {}.\nStop it, or name another path with --socket.",
                path);
  }
  if (probe.error().errnum != ECONNREFUSED) return Failure(probe.error());
  if (unlink(path.c_str()) != 0) return FailErrno("cannot remove the stale socket {}", path);
  return {};
}

// The socket is made under another name, so that whoever sees it at `path` can connect.
Result<UniqueFd> Listen(const std::string& path) {
  const std::string draft = path + "~";
  AUXREEL_ASSIGN(const sockaddr_un address, SocketAddress(draft));
  mkdir(std::filesystem::path(path).parent_path().c_str(), 0755);
  AUXREEL_TRY(RemoveIfStale(path));
  AUXREEL_TRY(RemoveIfStale(draft));

  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd || bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    Failure failure = FailErrno("cannot listen on {}", path);
    failure.value().message += ".\nName a path that you can write with --socket.";
    return failure;
  }
  RefuseDescriptors(fd.get());
  // Only root, or a member, can give it to the group.
  if (const auto group = FindGroup("auxreel")) std::ignore = chown(draft.c_str(), -1, *group);
  const bool ready = chmod(draft.c_str(), 0660) == 0 && listen(fd.get(), SOMAXCONN) == 0 &&
                     link(draft.c_str(), path.c_str()) == 0;
  const int errnum = errno;
  unlink(draft.c_str());
  if (!ready) return SystemFailure(errnum, "cannot listen on " + path);
  return fd;
}

}  // namespace

Result<Listener> Listener::Open(const std::string& path) {
  const int passed = sd_listen_fds(/*unset_environment=*/1);
  if (passed <= 0) {
    AUXREEL_ASSIGN(UniqueFd socket, Listen(path));
    return Listener(std::move(socket), path);
  }
  if (passed > 1 || sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, nullptr, 0) <= 0) {
    return Fail("systemd must pass one listening Unix stream socket.\nCheck auxreel.socket.");
  }
  fcntl(SD_LISTEN_FDS_START, F_SETFL, O_NONBLOCK);
  RefuseDescriptors(SD_LISTEN_FDS_START);
  return Listener(UniqueFd(SD_LISTEN_FDS_START), "");
}

std::string Listener::Describe() const { return path_.empty() ? "the socket from systemd" : path_; }

void Listener::Close() {
  if (socket_ && !path_.empty()) unlink(path_.c_str());
  socket_.reset();
}

}  // namespace auxreel
