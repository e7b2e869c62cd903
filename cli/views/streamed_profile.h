// The tables of `top NAME`, from the daemon's stream of profiles. One thread calls Read(), and any
// may call TakePicture().
#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <string>

#include "decoder/analysis/views/profiler.h"
#include "decoder/profile/coverage_sum.h"
#include "decoder/profile/routine_store.h"
#include "proto/client/client.h"

namespace auxreel {

// Those of `subscribe` that ask for such a stream.
Value ProfileParameters(const EventFilter& filter, Weight weight,
                        std::chrono::nanoseconds interval);

class StreamedProfile {
 public:
  // Until the stream ends. Calls `on_interval` after each whole one.
  Result<> Read(Stream& stream, const std::function<void()>& on_interval);

  // Its routines live as long as this object.
  LiveProfile::Picture TakePicture();

 private:
  void Add(const Value& line);

  RoutineStore routines_;
  CoverageSum coverage_;
  std::string shown_;  // The event.
  std::mutex mutex_;
  LiveProfile::Picture picture_;
};

}  // namespace auxreel
