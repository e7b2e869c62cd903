#include "daemon/subscribers/queue_memory.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "daemon/subscribers/queue_layout.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kQueuePage = 4096;
constexpr std::uint64_t kNotWorthTrimming = 1 << 20;

// Tiny blocks cost more in nodes and bookkeeping than in bytes.
constexpr std::uint64_t kBlockOverhead = 256;

std::uint64_t RoomFor(std::uint64_t size) {
  return AlignUp(std::max<std::uint64_t>(size, 1), kQueueAlignment);
}

}  // namespace

QueueMemory::QueueMemory(std::span<std::byte> memory, int doorbell)
    : memory_(memory), doorbell_(doorbell) {
  AddHole(kQueueAlignment, memory.size() - kQueueAlignment);
}

void QueueMemory::AddHole(std::uint64_t offset, std::uint64_t size) {
  holes_.emplace(offset, size);
  holes_by_size_.emplace(size, offset);
}

void QueueMemory::RemoveHole(std::uint64_t offset, std::uint64_t size) {
  holes_.erase(offset);
  holes_by_size_.erase({size, offset});
}

QueueMemory::Block QueueMemory::Allocate(std::uint64_t size) {
  const std::uint64_t room = RoomFor(size);
  const auto hole = holes_by_size_.lower_bound({room, 0});
  if (hole == holes_by_size_.end()) throw std::bad_alloc();
  const auto [hole_size, offset] = *hole;
  RemoveHole(offset, hole_size);
  if (hole_size > room) AddHole(offset + room, hole_size - room);
  used_ += room;
  recent_peak_ = std::max(recent_peak_, used_);
  return {new Range{offset, size}, [this](const Range* range) {
            Free(range->offset, RoomFor(range->size));
            delete range;
          }};
}

QueueMemory::Block QueueMemory::Copy(ByteSpan bytes) {
  Block block = Allocate(bytes.size());
  // GCC 12 makes a loop over bytes of std::ranges::copy.
  std::copy(bytes.begin(), bytes.end(), AddressOf(block));
  return block;
}

void QueueMemory::Free(std::uint64_t offset, std::uint64_t size) {
  used_ -= size;
  if (const auto after = holes_.find(offset + size); after != holes_.end()) {
    size += after->second;
    RemoveHole(after->first, after->second);
  }
  if (const auto next = holes_.lower_bound(offset); next != holes_.begin()) {
    if (const auto [start, length] = *std::prev(next); start + length == offset) {
      RemoveHole(start, length);
      offset = start;
      size += length;
    }
  }
  AddHole(offset, size);
}

QueueMemory::Block QueueMemory::HoldFor(uid_t user, const Block& block) {
  User& holder = users_[user];
  if (Block latest = holder.latest.lock(); latest == block) return latest;
  holder.held += block->size + kBlockOverhead;
  Block held(block.get(), [&holder, kept = block](const Range* range) mutable {
    holder.held -= range->size + kBlockOverhead;
    kept.reset();  // A deleter lives for as long as `latest` points at it.
  });
  holder.latest = held;
  return held;
}

std::uint64_t QueueMemory::HeldBy(uid_t user) const {
  const auto found = users_.find(user);
  return found != users_.end() ? found->second.held : 0;
}

std::uint64_t QueueMemory::held() const {
  std::uint64_t total = 0;
  for (const auto& [uid, user] : users_) total += user.held;
  return total;
}

void QueueMemory::Trim() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_trim_) return;
  next_trim_ = now + std::chrono::seconds(1);
  const std::uint64_t needed = std::exchange(recent_peak_, used_);
  peak_ = std::max(peak_, needed);
  if (peak_ <= 2 * needed + kNotWorthTrimming) return;
  peak_ = used_;
  for (const auto& [offset, size] : holes_) {
    const std::uint64_t start = AlignUp(offset, kQueuePage);
    const std::uint64_t end = (offset + size) / kQueuePage * kQueuePage;
    if (start < end) madvise(&memory_[start], end - start, MADV_REMOVE);
  }
}

void QueueMemory::RingDoorbell() const { eventfd_write(doorbell_, 1); }

}  // namespace auxreel
