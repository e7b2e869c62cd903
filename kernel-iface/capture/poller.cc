#include "kernel-iface/capture/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <span>

namespace auxreel {

Result<Poller> Poller::Make() {
  Poller poller;
  poller.epoll_.reset(epoll_create1(EPOLL_CLOEXEC));
  poller.doorbell_.reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!poller.epoll_ || !poller.doorbell_) return FailErrno("cannot start the drain");
  AUXREEL_TRY(poller.Watch(poller.doorbell_.get()));
  return poller;
}

Result<> Poller::Add(int fd, bool ring) {
  epoll_event event{.events = EPOLLIN, .data = {.u32 = ring}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0) return {};
  return FailErrno("cannot wait for events");
}

void Poller::Forget(int fd) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

bool Poller::Wait(std::chrono::nanoseconds limit) {
  std::array<epoll_event, 64> events;
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(limit).count();
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(),
                               std::max(0, static_cast<int>(milliseconds)));
  const bool news =
      std::ranges::any_of(std::span(events).first(static_cast<std::size_t>(std::max(0, count))),
                          [](const epoll_event& event) {
                            return event.data.u32 == 0 || (event.events & EPOLLHUP) != 0;
                          });
  if (eventfd_t rings = 0; news) eventfd_read(doorbell_.get(), &rings);
  return news;
}

void Poller::Wake() { eventfd_write(doorbell_.get(), 1); }

}  // namespace auxreel
