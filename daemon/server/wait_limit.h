// Descriptors that a client sends are closed by the thread that reads or closes its connection, and
// closing a socket that lingers waits for as long as its owner has asked. Any signal ends such a
// wait, so the server's thread has a timer that sends it one. Owned by the thread that made it.
#pragma once

#include <ctime>

namespace auxreel {

class WaitLimit {
 public:
  // Throws std::system_error if there is no timer to be had.
  WaitLimit();
  WaitLimit(const WaitLimit&) = delete;
  WaitLimit& operator=(const WaitLimit&) = delete;
  ~WaitLimit();

  // Runs `action`, and ends each such wait of it after a millisecond. Other calls start again.
  void During(const auto& action) {
    Repeat(kIntervalNs);
    action();
    Repeat(0);
  }

 private:
  static constexpr long kIntervalNs = 1'000'000;

  void Repeat(long interval_ns);

  timer_t timer_{};
};

}  // namespace auxreel
