// Hands out a worker's shared memory to the queues of its subscribers, and knows how much of it
// each user's queues hold. Owned by the worker's main thread; it must outlive its blocks.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <utility>

#include "base/bytes.h"

namespace auxreel {

class QueueMemory {
 public:
  struct Range {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  // Is free again with its last copy.
  using Block = std::shared_ptr<const Range>;

  // `doorbell` is the eventfd that wakes the daemon's server.
  QueueMemory(std::span<std::byte> memory, int doorbell);

  // These two throw std::bad_alloc if there is no room.
  Block Allocate(std::uint64_t size);
  Block Copy(ByteSpan bytes);

  [[nodiscard]] std::byte* AddressOf(const Block& block) const { return &memory_[block->offset]; }

  // `block`, counted against `user` for as long as the result lives: once, however many of that
  // user's queues take it in a row.
  Block HoldFor(uid_t user, const Block& block);
  [[nodiscard]] std::uint64_t HeldBy(uid_t user) const;
  [[nodiscard]] std::uint64_t held() const;

  [[nodiscard]] bool is_short() const { return used_ > memory_.size() / 4 * 3; }

  // Gives free pages back to the kernel, if for a second much less has been needed than before.
  void Trim();

  void RingDoorbell() const;

 private:
  struct User {
    std::uint64_t held = 0;
    std::weak_ptr<const Range> latest;
  };

  void Free(std::uint64_t offset, std::uint64_t size);
  void AddHole(std::uint64_t offset, std::uint64_t size);
  void RemoveHole(std::uint64_t offset, std::uint64_t size);

  const std::span<std::byte> memory_;
  const int doorbell_;

  // The smallest hole that fits is taken, which keeps to few pages, and those in the CPU's cache.
  std::map<std::uint64_t, std::uint64_t> holes_;                     // Sizes by offset.
  std::set<std::pair<std::uint64_t, std::uint64_t>> holes_by_size_;  // Size, then offset.

  std::map<uid_t, User> users_;
  std::uint64_t used_ = 0;
  std::uint64_t recent_peak_ = 0;
  std::uint64_t peak_ = 0;  // Since pages were last given back.
  std::chrono::steady_clock::time_point next_trim_;
};

}  // namespace auxreel
