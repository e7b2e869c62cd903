#include "kernel-iface/capture/cpu_visitor.h"

#include <pthread.h>
#include <sched.h>

#include <vector>

#include "kernel-iface/capture/service_thread.h"

namespace auxreel {
namespace {

constexpr std::chrono::milliseconds kTimeout{50};
constexpr std::chrono::seconds kAvoidFor{10};

// For a negative `cpu`, all CPUs: the kernel narrows that to our cpuset.
bool Pin(std::thread& thread, std::int32_t cpu) {
  constexpr std::size_t kMaxCpus = 8192;
  std::vector<std::uint64_t> mask(kMaxCpus / 64, cpu < 0 ? UINT64_MAX : 0);
  if (cpu >= 0) mask.at(static_cast<std::size_t>(cpu) / 64) = std::uint64_t{1} << cpu % 64;
  return pthread_setaffinity_np(thread.native_handle(), kMaxCpus / 8,
                                reinterpret_cast<const cpu_set_t*>(mask.data())) == 0;
}

}  // namespace

CpuVisitor::CpuVisitor() : thread_(StartServiceThread("auxreel-visit", [this] { Run(); })) {
  // Where that is allowed, it gets ahead of ordinary tasks at once, and of no real-time one.
  const sched_param lowest{.sched_priority = 1};
  pthread_setschedparam(thread_.native_handle(), SCHED_FIFO, &lowest);
}

CpuVisitor::~CpuVisitor() {
  Pin(thread_, -1);
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

bool CpuVisitor::Visit(std::int32_t cpu) {
  if (cpu < 0) return false;
  if (sched_getcpu() == cpu) return true;
  if (Clock::now() < avoided_until_[cpu] || !Pin(thread_, cpu)) return false;
  std::unique_lock lock(mutex_);
  ++asked_;
  lock.unlock();
  changed_.notify_all();
  lock.lock();
  if (changed_.wait_for(lock, kTimeout, [&] { return answered_ == asked_; })) {
    return seen_on_ == cpu;
  }
  avoided_until_[cpu] = Clock::now() + kAvoidFor;
  return false;
}

void CpuVisitor::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return ending_ || answered_ != asked_; });
    if (ending_) return;
    answered_ = asked_;
    seen_on_ = sched_getcpu();
    lock.unlock();
    changed_.notify_all();
    lock.lock();
  }
}

}  // namespace auxreel
