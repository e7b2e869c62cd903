#include "cli/signals.h"

#include <fcntl.h>
#include <poll.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <tuple>

namespace auxreel {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGUSR2};
constexpr int kTickMs = 500;

// `timeout` and terminals send one signal by two ways at once: that is not a second request.
constexpr std::chrono::milliseconds kEcho{500};

std::atomic<int> signal_pipe = -1;

void OnSignal(int signal) {
  const int saved = errno;
  const auto byte = static_cast<char>(signal);
  std::ignore = write(signal_pipe, &byte, 1);
  errno = saved;
}

}  // namespace

SignalWatcher::SignalWatcher(Actions actions)
    : actions_(std::move(actions)), pipe_(Pipe::Open(O_NONBLOCK).value()) {
  signal_pipe = pipe_.write_end.get();
  for (const int signal : kSignals) {
    // Under nohup, a hang-up stays ignored.
    if (std::signal(signal, OnSignal) == SIG_IGN && signal == SIGHUP) std::signal(signal, SIG_IGN);
  }
  thread_ = std::thread([this] { Watch(); });
}

SignalWatcher::~SignalWatcher() {
  OnSignal(0);
  thread_.join();
  signal_pipe = -1;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_DFL);
}

void SignalWatcher::Watch() const {
  using Clock = std::chrono::steady_clock;
  Clock::time_point insistent_from = Clock::time_point::max();
  pollfd ready{.fd = pipe_.read_end.get(), .events = POLLIN};
  while (true) {
    char signal = 0;
    if (poll(&ready, 1, actions_.tick ? kTickMs : -1) == 0) actions_.tick();
    if (read(ready.fd, &signal, 1) != 1) continue;
    if (signal == 0) return;
    if (signal == SIGUSR2) {
      if (actions_.snapshot) actions_.snapshot();
    } else if (actions_.stop && Clock::now() < insistent_from) {
      insistent_from = std::min(insistent_from, Clock::now() + kEcho);
      actions_.stop();
    } else {
      std::signal(signal, SIG_DFL);
      std::raise(signal);
    }
  }
}

}  // namespace auxreel
