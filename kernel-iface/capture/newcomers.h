#pragma once

#include <cstdint>
#include <unordered_set>
#include <vector>

#include "proto/event/session.h"

namespace auxreel {

// Notices processes that are moved into a recorded cgroup while they run. No record tells of that,
// nor of their names and maps. Owned by the drain thread.
class Newcomers {
 public:
  explicit Newcomers(const std::vector<std::int32_t>& pids) : known_(pids.begin(), pids.end()) {}

  // Whether a process has written to `records` that was neither there at the start nor forked
  // since.
  bool AnyIn(ByteSpan records, const EventTable& events);

 private:
  std::unordered_set<std::int32_t> known_;
};

}  // namespace auxreel
