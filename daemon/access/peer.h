// The identity of clients, and the host's groups. Plain values, for any thread.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"

namespace auxreel {

// Who is at the other end of a connection, as the kernel noted it at connect().
struct Peer {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;  // With `gid`.
  pid_t pid = 0;              // It grants nothing, since it may be another process's by now.
  bool in_our_pid_namespace = true;
};

Result<Peer> IdentifyPeer(int socket);

// By name or number.
std::optional<gid_t> FindGroup(const std::string& name);

// Those that exist on this host.
std::vector<gid_t> FindGroups(const std::vector<std::string>& names);

}  // namespace auxreel
