// A subscriber's queue as it lies in a worker's shared memory. The worker's QueueWriter links
// pieces to it, and the daemon's QueueReader sends them from where they are:
//
//   QueueHead.first → QueueNode.next → QueueNode.next → 0
//                        ↓ bytes          ↓ bytes            which several queues may share
//
// Links are offsets. Only whole chunks are ever linked, so wherever the worker dies, the daemon can
// add an end marker. The worker can write all of it, so the daemon checks what it reads.
#pragma once

#include <atomic>
#include <cstdint>

#include "proto/wire/protocol.h"

namespace auxreel {

// Offsets are multiples of this, and never 0.
inline constexpr std::uint64_t kQueueAlignment = 64;

// What a subscriber has been given, and what it alone has lost.
struct StreamTotals {
  std::uint64_t samples = 0;
  std::uint64_t gaps = 0;
  std::uint64_t lost = 0;       // Samples that it was too slow for.
  std::uint64_t overflows = 0;  // Its slow-client gaps.
  std::uint64_t skipped = 0;    // Samples that there was no time to encode for it.
  std::uint64_t skips = 0;      // Their overload gaps.
};

// In bytes.
struct QueueLimits {
  std::uint64_t room = 0;
  std::uint64_t user_room = 0;   // For all of this user's queues in this recording.
  std::uint64_t least_room = 0;  // Takes the place of `room` while that is used up.
};

struct QueuePiece {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  FrameHeader header;
  std::uint32_t framed = 0;  // Whether `header` goes before the bytes.
  std::uint32_t last = 0;
  StreamTotals totals;  // With this piece.
};

struct QueueNode {
  std::atomic<std::uint64_t> next = 0;
  QueuePiece piece;
};

struct QueueHead {
  // From the worker.
  std::atomic<std::uint64_t> first = 0;
  std::atomic<std::uint64_t> linked_bytes = 0;
  std::atomic<std::uint64_t> awaited_bytes = 0;  // It sleeps on `wakeups` until these are sent.

  // From the daemon.
  alignas(kQueueAlignment) std::atomic<std::uint64_t> sent_bytes = 0;
  std::atomic<std::uint64_t> room = 0;
  std::atomic<std::uint64_t> user_room = 0;
  std::atomic<std::uint64_t> least_room = 0;
  std::atomic<std::uint32_t> wakeups = 0;  // A futex.
  std::atomic<std::uint32_t> asleep = 0;   // The worker clears it, and rings its doorbell.
  std::atomic<std::uint32_t> asked_to_end = 0;
  std::atomic<std::uint32_t> released = 0;  // The daemon will not touch the queue again.
};

}  // namespace auxreel
