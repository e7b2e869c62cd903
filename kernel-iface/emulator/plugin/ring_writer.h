#pragma once

#include <linux/types.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>

#include "base/bytes.h"
#include "kernel-iface/emulator/shared_memory.h"

namespace auxreel::emulator {

// The kernel's side of a ring, except that it waits for room where the kernel would drop. Owned by
// a ThreadTracer.
class RingWriter {
 public:
  RingWriter(SharedMemory& shared, std::span<std::byte> area, __u64& head, __u64& tail)
      : shared_(shared), area_(area), head_(head), tail_(tail) {}

  // Less than half the ring may be written between two calls of Publish().
  void Write(ByteSpan bytes) {
    if (written_ + bytes.size() > limit_ && !WaitForRoom(bytes.size())) return;
    const std::size_t at = written_ & (area_.size() - 1);
    const std::size_t before_wrap = std::min(bytes.size(), area_.size() - at);
    std::ranges::copy(bytes.first(before_wrap), area_.subspan(at).begin());
    std::ranges::copy(bytes.subspan(before_wrap), area_.begin());
    written_ += bytes.size();
  }

  void Publish() {
    head_.store(written_, std::memory_order_release);
    if (written_ < next_wakeup_) return;
    next_wakeup_ = written_ + area_.size() / 2;
    sem_post(&shared_.doorbell);
  }

  [[nodiscard]] std::uint64_t written() const { return written_; }

 private:
  bool WaitForRoom(std::size_t size) {
    return shared_.WaitForRecorder([&] {
      limit_ = tail_.load(std::memory_order_acquire) + area_.size();
      return written_ + size <= limit_;
    });
  }

  SharedMemory& shared_;
  std::span<std::byte> area_;
  std::atomic_ref<__u64> head_;
  std::atomic_ref<__u64> tail_;
  std::uint64_t written_ = 0;
  std::uint64_t limit_ = area_.size();
  std::uint64_t next_wakeup_ = area_.size() / 2;
};

}  // namespace auxreel::emulator
