#pragma once

#include <chrono>

#include "base/file.h"
#include "base/result.h"
#include "decoder/analysis/coverage.h"
#include "decoder/analysis/views/profiler.h"

namespace auxreel {

// "comm;outer;inner WEIGHT", a line for each path.
Result<> WriteFolded(const Profile& profile, ByteSink& sink);

// An SVG picture with a script for zoom and search. Frames with less of the total are left out.
Result<> WriteFlameGraph(const Profile& profile, const Coverage& coverage, std::string_view title,
                         double min_percent, ByteSink& sink);

// profile.proto, in gzip. It has every weight, and names `weight` as the one to show.
Result<> WritePprof(const Profile& profile, const Coverage& coverage, Weight weight,
                    std::chrono::system_clock::time_point ended, ByteSink& sink);

}  // namespace auxreel
