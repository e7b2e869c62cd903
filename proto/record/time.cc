#include "proto/record/time.h"

#include <chrono>

namespace auxreel {

PerfTime MonotonicNow() {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  return {static_cast<std::uint64_t>(now.count())};
}

}  // namespace auxreel
