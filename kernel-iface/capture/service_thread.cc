#include "kernel-iface/capture/service_thread.h"

#include <pthread.h>

#include <csignal>

namespace auxreel {

std::thread StartServiceThread(const char* name, std::function<void()> body) {
  // A new thread starts with its creator's mask.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread(std::move(body));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace auxreel
