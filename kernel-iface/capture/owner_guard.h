#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "base/result.h"
#include "kernel-iface/procfs/processes.h"
#include "proto/event/source.h"

namespace auxreel {

// Keeps a recording that we make for a user to what that user could debug. The kernel takes the
// events off a process that runs a setuid program, but not off one that calls
// prctl(PR_SET_DUMPABLE, 0), and writes no record of that. So a batch may go out only if, after it
// was drained, each of its processes is still the user's. Owned by the drain thread.
class OwnerGuard {
 public:
  enum class Verdict { kDeliver, kHold };
  using Clock = std::chrono::steady_clock;

  OwnerGuard(uid_t owner, Procfs procfs, const std::vector<std::int32_t>& pids)
      : owner_(owner), procfs_(std::move(procfs)), pids_(pids.begin(), pids.end()) {}

  // A batch that is held must be shown again with the next one added to it. After an error, none
  // may be delivered. A process that has gone cannot be asked, so its samples lose what they hold
  // of its memory and registers.
  Result<Verdict> Check(Batch& batch, const EventTable& events, Clock::time_point now);

 private:
  enum class Access { kOwned, kGone, kClosed };

  [[nodiscard]] Access AccessTo(std::int32_t pid) const;

  uid_t owner_;
  Procfs procfs_;
  std::set<std::int32_t> pids_;  // All that may be writing trace.
  std::map<std::int32_t, Clock::time_point> closed_since_;
};

}  // namespace auxreel
