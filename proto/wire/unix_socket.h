// Reaching the daemon's socket by its path.
#pragma once

#include <sys/un.h>

#include <string>

#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

Result<sockaddr_un> SocketAddress(const std::string& path);

// A blocking stream socket. An error keeps connect(2)'s errno.
Result<UniqueFd> ConnectTo(const std::string& path);

}  // namespace auxreel
