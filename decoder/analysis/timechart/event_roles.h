// What a power or I/O tracepoint means to the chart, and the fields that say it. Any may be
// missing.
#pragma once

#include "decoder/analysis/timechart/lane.h"
#include "decoder/trace/tracepoints.h"

namespace auxreel::timechart {

struct EventRole {
  enum class Kind { kNone, kIdle, kIdleEnd, kFrequency, kCall, kReturn };

  Kind kind = Kind::kNone;
  Paint call_class = Paint::kRead;
  bool returns_messages = false;  // Their number, and not that of their bytes.

  const TracepointField* cpu = nullptr;

  // The C-state or the frequency; the descriptor or the return value.
  const TracepointField* value = nullptr;
};

// Its fields are those of `tracepoint`.
EventRole RoleOf(const Tracepoint& tracepoint);

}  // namespace auxreel::timechart
