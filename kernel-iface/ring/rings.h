#pragma once

#include <linux/perf_event.h>

#include <cstdint>

#include "base/bytes.h"

// The consumer's side of a perf mapping. Works on plain memory, so that the kernel, the emulator
// and a test can each be the producer. Areas have a size of 2^n bytes. Owned by the drain thread.
namespace auxreel {

// Bytes of a ring: `second` is empty unless they wrap.
struct WrappedBytes {
  ByteSpan first;
  ByteSpan second;

  [[nodiscard]] std::size_t size() const { return first.size() + second.size(); }
  void AppendTo(Bytes& out) const;
  [[nodiscard]] Bytes Copy() const;
};

// What the two rings share: a head and a tail that grow for ever, and are masked to index.
class Ring {
 public:
  // The bytes published since the last Release().
  [[nodiscard]] WrappedBytes Unread() const;

  // A part of them.
  [[nodiscard]] WrappedBytes At(std::uint64_t position, std::size_t size) const;

  // Gives `count` bytes back to the producer. Copy them first.
  void Release(std::size_t count);

  // How many bytes have been released in all.
  [[nodiscard]] std::uint64_t position() const { return position_; }
  [[nodiscard]] std::size_t capacity() const { return area_.size(); }

  // Any thread may ask.
  [[nodiscard]] std::uint64_t head() const;

  // What the producer has been told of position().
  [[nodiscard]] std::uint64_t tail() const { return position_ & -tail_step_; }

 protected:
  Ring(__u64& head, __u64& tail, ByteSpan area, std::uint64_t tail_step);

 private:
  __u64* head_;
  __u64* tail_;
  ByteSpan area_;
  std::uint64_t tail_step_;
  std::uint64_t position_;
};

// Holds whole records, which may wrap at any multiple of 8 bytes.
class DataRing : public Ring {
 public:
  DataRing(perf_event_mmap_page& control, ByteSpan area)
      : Ring(control.data_head, control.data_tail, area, 1) {}
};

// Holds trace.
class AuxRing : public Ring {
 public:
  // The tail stands only at multiples of `tail_step`, a power of two. For the PT driver that must
  // be a page: pt_buffer_reset_markers() rounds the free space down to whole pages, and with the
  // tail inside a page it can put its STOP behind the head, so that the CPU writes over unread
  // trace.
  AuxRing(perf_event_mmap_page& control, ByteSpan area, std::uint64_t tail_step = 1)
      : Ring(control.aux_head, control.aux_tail, area, tail_step) {}

  // All that an overwrite ring held when its head was `head`, oldest first.
  [[nodiscard]] WrappedBytes Window(std::uint64_t head) const;
};

}  // namespace auxreel
