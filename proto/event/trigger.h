#pragma once

#include <cstdint>
#include <string>

#include "proto/record/time.h"

namespace auxreel {

// Why a snapshot was taken.
struct Trigger {
  std::string when;      // As the user wrote it: "handle_request > 5ms".
  std::string function;  // The one that was watched, if any.
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  PerfTime start;  // Of the call, or the time off the CPU, that was too long. Otherwise zero.
  PerfTime time;   // When it fired.
};

}  // namespace auxreel
