#include "kernel-iface/ring/rings.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "base/check.h"

namespace auxreel {

void WrappedBytes::AppendTo(Bytes& out) const {
  out.insert(out.end(), first.begin(), first.end());
  out.insert(out.end(), second.begin(), second.end());
}

Bytes WrappedBytes::Copy() const {
  Bytes copy;
  copy.reserve(size());
  AppendTo(copy);
  return copy;
}

Ring::Ring(__u64& head, __u64& tail, ByteSpan area, std::uint64_t tail_step)
    : head_(&head), tail_(&tail), area_(area), tail_step_(tail_step), position_(tail) {
  AUXREEL_CHECK(std::has_single_bit(area.size()));
}

WrappedBytes Ring::Unread() const {
  // The emulator's rings lie in the traced program's memory, so the head may be anything.
  return At(position_, std::min<std::uint64_t>(head() - position_, capacity()));
}

void Ring::Release(std::size_t count) {
  if (count == 0) return;
  position_ += count;
  // Release order: our reads of the bytes are done before the producer may overwrite them.
  std::atomic_ref(*tail_).store(tail(), std::memory_order_release);
}

std::uint64_t Ring::head() const {
  // Acquire order: the bytes below the head are visible once the head is.
  return std::atomic_ref(*head_).load(std::memory_order_acquire);
}

WrappedBytes Ring::At(std::uint64_t position, std::size_t size) const {
  const std::size_t start = position & (capacity() - 1);
  const std::size_t before_wrap = std::min(size, capacity() - start);
  return {area_.subspan(start, before_wrap), area_.first(size - before_wrap)};
}

WrappedBytes AuxRing::Window(std::uint64_t head) const {
  // PT's head is an offset, and wraps are not counted. But the area starts out as zeros, and trace
  // has no long runs of them.
  constexpr std::size_t kLongerThanPadding = 1024;
  const WrappedBytes whole = At(head, capacity());
  const bool wrapped =
      std::ranges::any_of(whole.first.last(std::min(whole.first.size(), kLongerThanPadding)),
                          [](std::byte byte) { return byte != std::byte{0}; });
  return wrapped ? whole : WrappedBytes{whole.second, {}};
}

}  // namespace auxreel
