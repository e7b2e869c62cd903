// The words on a chart. They hold untrusted names, and are not yet escaped.
#pragma once

#include <string>

#include "decoder/analysis/timechart/chart.h"

namespace auxreel::timechart {

enum class LaneKind { kCpuTasks, kCStates, kFrequency, kStates, kIo, kWakeups, kGaps };

// "running", "read" and so on.
std::string_view NameOf(Paint paint);

// "api 7"
std::string TaskName(const Chart& chart, std::int32_t tid);

// For the bar itself, if there is room.
std::string ShortLabel(const Chart& chart, LaneKind lane, const Segment& segment);

// One line, without the back trace.
std::string Tooltip(const Chart& chart, LaneKind lane, const Segment& segment);

// A few lines of totals.
std::string Tooltip(const Task& task);

// The mean, over a segment of a frequency lane.
double Khz(const Segment& segment);

}  // namespace auxreel::timechart
