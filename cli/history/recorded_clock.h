// Relates the times in a perf.data, which count from a boot, to the wall clock. For the main
// thread.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/wall_time.h"
#include "proto/record/time.h"
#include "recorder/input.h"

namespace auxreel {

// One moment on both clocks.
struct RecordedClock {
  [[nodiscard]] Date DateAt(PerfTime moment) const {
    return date + std::chrono::nanoseconds(moment.ns - time.ns);
  }

  // Zero for a date before the boot.
  [[nodiscard]] PerfTime TimeAt(Date moment) const;

  PerfTime time;
  Date date;
};

// It is filled in once `input` has been read as far as the reading of the clocks that our own
// recordings carry, or at once from that of `perf record -k`. An emulated recording has neither.
std::shared_ptr<const std::optional<RecordedClock>> WatchClock(Input& input);

// The same, by a look into the start of a regular file.
std::optional<RecordedClock> ReadClockOf(const std::string& path);

}  // namespace auxreel
