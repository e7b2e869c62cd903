// Takes every right from the calling process, for good. It can then compute, and use the
// descriptors that it holds or is sent; it cannot open a file, make a socket or a process, or reach
// another process.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/result.h"

namespace auxreel {

// The user and group of a daemon's workers, if that runs as root. Debian gives it to no account.
inline constexpr uid_t kWorkerId = 65533;

struct Confinement {
  // The kernel's own limits, in bytes. They stop what runs away between two looks by the daemon.
  std::uint64_t data_bytes = UINT64_MAX;
  std::uint64_t file_bytes = UINT64_MAX;
  bool threads = false;  // Whether it may start any.
};

// Call it while there is one thread. `socket` is the only one that may be used afterwards.
Result<> EnterSandbox(const Confinement& confinement, int socket);

}  // namespace auxreel
