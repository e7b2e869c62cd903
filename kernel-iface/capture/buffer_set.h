#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "kernel-iface/capture/event_buffer.h"

namespace auxreel {

// The buffers of one recording, and the drain that empties them.
//
// Threads: the drain thread must never wait for a system call of another, so there are two locks.
// This class has the drain lock, which guards the rings and is held only while memory is copied.
// Whoever opens, starts or stops events holds EventSet's control lock, and may read `buffers` with
// that alone; changing them takes both.
struct BufferSet {
  explicit BufferSet(BufferContext shared) : context(std::move(shared)) {}

  // Empties the rings into `drained`. The caller holds `mutex`.
  void DrainLocked();

  // Stops a buffer's events, and takes the last of what they wrote. The caller holds `mutex`.
  void RetireLocked(EventBuffer& buffer);

  // Makes the events that have been opened known to the drain, and through the next batch to its
  // readers. The caller holds `mutex`.
  void PublishSessionLocked();

  std::mutex mutex;
  BufferContext context;
  std::vector<std::unique_ptr<EventBuffer>> buffers;
  Session host_session;  // With no events.

  // For the drain thread's next sweep.
  Batch drained;
  DrainReport report;
  std::vector<std::string> notices;
};

}  // namespace auxreel
