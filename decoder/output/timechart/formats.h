// Prints a timechart, as a picture or as totals. Any thread may call these.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "decoder/analysis/timechart/chart.h"

namespace auxreel::timechart {

// Drawing coarsens the chart's lanes to what its width can show.
std::string DrawSvg(Chart& chart, const Options& options);
std::string WriteJson(const Chart& chart, const Options& options);

// The CPUs and tasks that are drawn, from the top down.
struct Rows {
  std::vector<std::int32_t> cpus;
  std::vector<std::int32_t> tasks;
  std::size_t tasks_left_out = 0;
};

Rows ChooseRows(const Chart& chart, const Options& options);

// The rest is the words on a chart. They hold untrusted names, and are not yet escaped.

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
