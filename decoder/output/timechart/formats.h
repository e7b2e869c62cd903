// Prints a timechart, as a picture or as totals. Any thread may call these.
#pragma once

#include <string>

#include "decoder/analysis/timechart/chart.h"

namespace auxreel::timechart {

// Drawing coarsens the chart's lanes to what its width can show.
std::string DrawSvg(Chart& chart, const Options& options);
std::string WriteJson(const Chart& chart, const Options& options);

}  // namespace auxreel::timechart
