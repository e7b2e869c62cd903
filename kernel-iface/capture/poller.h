#pragma once

#include <chrono>

#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

// What the drain thread sleeps on. Any thread may call Wake().
class Poller {
 public:
  static Result<Poller> Make();

  // A ring's readiness only ends the wait. Its hang-up is news, and so is any other descriptor's
  // readiness.
  Result<> WatchRing(int fd) { return Add(fd, true); }
  Result<> Watch(int fd) { return Add(fd, false); }
  void Forget(int fd);

  // Whether there is news.
  bool Wait(std::chrono::nanoseconds limit);
  void Wake();

 private:
  Poller() = default;
  Result<> Add(int fd, bool ring);

  UniqueFd epoll_;
  UniqueFd doorbell_;
};

}  // namespace auxreel
