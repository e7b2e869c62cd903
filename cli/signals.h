// While it lives, turns signals into calls on a thread of its own. There is one at a time.
#pragma once

#include <functional>
#include <thread>

#include "base/file.h"

namespace auxreel {

class SignalWatcher {
 public:
  struct Actions {
    std::function<void()> stop;      // SIGINT, SIGTERM, SIGHUP. The same signal again kills.
    std::function<void()> snapshot;  // SIGUSR2.
    std::function<void()> tick;      // Twice a second.
  };

  explicit SignalWatcher(Actions actions);
  SignalWatcher(const SignalWatcher&) = delete;
  SignalWatcher& operator=(const SignalWatcher&) = delete;
  ~SignalWatcher();

 private:
  void Watch() const;

  Actions actions_;
  Pipe pipe_;
  std::thread thread_;
};

}  // namespace auxreel
