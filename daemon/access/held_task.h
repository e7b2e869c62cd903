// A process or a thread, held by a descriptor of its folder in /proc. That is a pidfd which threads
// can have too: once the task is gone it names nothing, whoever is given the number next.
// It never changes, so any thread may use it.
#pragma once

#include <cstdint>

#include "base/result.h"
#include "base/unique_fd.h"
#include "daemon/access/peer.h"

namespace auxreel {

class HeldTask {
 public:
  static Result<HeldTask> Hold(std::int32_t id);

  // Whether it still exists, and `peer` could debug every thread of its process; or the first
  // `max_threads` of them.
  [[nodiscard]] Result<> CheckOwner(const Peer& peer, std::size_t max_threads = SIZE_MAX) const;

  // Zero if it is gone.
  [[nodiscard]] std::int32_t ProcessId() const;

 private:
  HeldTask(std::int32_t id, UniqueFd folder) : id_(id), folder_(std::move(folder)) {}

  std::int32_t id_;
  UniqueFd folder_;
};

}  // namespace auxreel
