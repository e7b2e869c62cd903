#pragma once

#include <vector>

#include "decoder/analysis/timechart/lane.h"
#include "decoder/trace/tracepoints.h"
#include "proto/event/session.h"

namespace auxreel::timechart {

// What an event means to the chart, and the fields that say it. Any field may be missing.
struct EventRole {
  enum class Kind { kNone, kSwitch, kWakeup, kIdle, kIdleEnd, kFrequency, kCall, kReturn };

  Kind kind = Kind::kNone;
  Paint call_class = Paint::kRead;
  bool returns_messages = false;  // Their number, and not that of their bytes.

  const TracepointField* task = nullptr;  // The one that leaves the CPU, or is woken.
  const TracepointField* task_name = nullptr;
  const TracepointField* next = nullptr;
  const TracepointField* next_name = nullptr;
  const TracepointField* cpu = nullptr;
  const TracepointField* flags = nullptr;

  // The task's state; the C-state or the frequency; the descriptor or the return value.
  const TracepointField* value = nullptr;
};

// By event. The fields are those of `tracepoints`.
std::vector<EventRole> FindRoles(const Session& session, const Tracepoints& tracepoints);

}  // namespace auxreel::timechart
