// The CPUs and tasks that are drawn, from the top down.
#pragma once

#include <cstdint>
#include <vector>

#include "decoder/analysis/timechart/chart.h"

namespace auxreel::timechart {

struct Rows {
  std::vector<std::int32_t> cpus;
  std::vector<std::int32_t> tasks;
  std::size_t tasks_left_out = 0;
};

Rows ChooseRows(const Chart& chart, const Options& options);

}  // namespace auxreel::timechart
