// A worker's end of its talk with the daemon. If the daemon is gone, the process ends.
// Thread-safe, since the threads that decode open files too.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <type_traits>
#include <utility>

#include "daemon/ipc/message_window.h"
#include "daemon/worker/calls.h"

namespace auxreel {

class DaemonLink {
 public:
  using Clock = std::chrono::steady_clock;

  struct Order {
    call::Command command;
    UniqueFd file;
  };

  DaemonLink(UniqueFd socket, std::span<std::byte> window) : window_(std::move(socket), window) {}

  Order AwaitFirst() {
    const std::lock_guard lock(mutex_);
    return Await();
  }

  // Answers the last command, and waits for the next.
  template <typename Answer>
  Order AnswerAndAwait(const Answer& answer) {
    const std::lock_guard lock(mutex_);
    window_.Send(-1, call::Request(call::Done{}), answer);
    return Await();
  }

  template <typename Request>
  typename Request::Reply Ask(Request request) {
    const std::lock_guard lock(mutex_);
    window_.Send(-1, call::Request(std::move(request)));
    if constexpr (std::is_same_v<typename Request::Reply, call::File>) {
      AUXREEL_ASSIGN(const bool has_file, Receive<Result<bool>>());
      UniqueFd file = window_.TakeFile();
      if (has_file && !file) return SystemFailure(EMFILE, "cannot open it");
      return file;
    } else {
      return Receive<typename Request::Reply>();
    }
  }

  // Since the daemon last heard from us.
  [[nodiscard]] Clock::duration silence() const { return Clock::now() - heard_at_.load(); }

 private:
  template <typename T>
  T Receive() {
    T value{};
    if (!window_.Receive([&](Unpacker& in) { Unpack(in, value); })) _exit(0);
    heard_at_ = Clock::now();
    return value;
  }

  Order Await() { return {Receive<call::Command>(), window_.TakeFile()}; }

  std::mutex mutex_;
  MessageWindow window_;
  std::atomic<Clock::time_point> heard_at_ = Clock::now();
};

}  // namespace auxreel
