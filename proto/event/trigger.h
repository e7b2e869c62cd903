#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/bytes.h"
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
  std::int32_t signal = 0;
  std::uint64_t suppressed = 0;  // Triggers since the previous snapshot that got none.
  std::uint64_t missing_ns = 0;  // How far the window falls short of `start`.
  std::uint64_t freeze_ns = 0;   // From `time` until the rings were frozen.
  std::uint64_t goroutine = 0;   // That made a slow call in Go: what R14 holds while it runs.
  bool operator==(const Trigger&) const = default;
};

// The payload of an OwnKind::kTrigger attachment.
Bytes EncodeTrigger(const Trigger& trigger);
std::optional<Trigger> ParseTrigger(ByteSpan payload);

}  // namespace auxreel
