#include "daemon/access/peer.h"

#include <grp.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "kernel-iface/procfs/lines.h"

namespace auxreel {
namespace {

// A process has a pid in its own namespace and in each above it. Zero if it cannot be seen.
std::size_t PidNamespaceDepth(const std::string& pid) {
  return StatusField(ReadFile("/proc/" + pid + "/status").value_or(""), "NSpid").size();
}

}  // namespace

Result<Peer> IdentifyPeer(int socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    return FailErrno("cannot tell who the client is");
  }
  Peer peer{.uid = credentials.uid, .gid = credentials.gid, .pid = credentials.pid};
  size = 0;
  while (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, peer.groups.data(), &size) != 0) {
    if (errno != ERANGE) return FailErrno("cannot tell the client's groups");
    peer.groups.resize(size / sizeof(gid_t));
  }
  peer.groups.push_back(peer.gid);

  // This grants nothing: it only keeps us from taking a number for the wrong process.
  static const std::size_t our_depth = PidNamespaceDepth("self");
  peer.in_our_pid_namespace = PidNamespaceDepth(std::to_string(credentials.pid)) == our_depth;
  return peer;
}

std::optional<gid_t> FindGroup(const std::string& name) {
  group entry{};
  group* found = nullptr;
  std::vector<char> buffer(4096);
  while (getgrnam_r(name.c_str(), &entry, buffer.data(), buffer.size(), &found) == ERANGE) {
    buffer.resize(buffer.size() * 2);
  }
  if (found != nullptr) return found->gr_gid;
  const auto number = ParseUnsigned(name, 10);
  if (number && *number < UINT32_MAX) return static_cast<gid_t>(*number);
  return std::nullopt;
}

std::vector<gid_t> FindGroups(const std::vector<std::string>& names) {
  std::vector<gid_t> groups;
  for (const std::string& name : names) {
    if (const auto group = FindGroup(name)) groups.push_back(*group);
  }
  return groups;
}

}  // namespace auxreel
