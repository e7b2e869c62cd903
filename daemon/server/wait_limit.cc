#include "daemon/server/wait_limit.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

namespace auxreel {

WaitLimit::WaitLimit() {
  std::signal(SIGURG, [](int) {});
  sigevent event{.sigev_signo = SIGURG, .sigev_notify = SIGEV_THREAD_ID};
  event._sigev_un._tid = gettid();
  if (timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make a timer");
  }
}

WaitLimit::~WaitLimit() { timer_delete(timer_); }

void WaitLimit::Repeat(long interval_ns) {
  const itimerspec times{.it_interval = {.tv_nsec = interval_ns},
                         .it_value = {.tv_nsec = interval_ns}};
  timer_settime(timer_, 0, &times, nullptr);
}

}  // namespace auxreel
