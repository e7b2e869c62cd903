// Prints a Diff. Any thread may call these.
#pragma once

#include <cstddef>
#include <string>

#include "base/file.h"
#include "decoder/profile/diff.h"

namespace auxreel {

// "+4.2%", or "new" for what had no cost before.
std::string FormatGrowth(const CostChange& change);

// The table leaves out what has not changed. `limit` is of the rows.
std::string DiffText(const Diff& diff, const Coverage& before, const Coverage& after,
                     std::size_t limit);
std::string DiffJson(const Diff& diff, const Coverage& before, const Coverage& after,
                     std::size_t limit);

// Red where the total of a call path grew, and blue where it shrank.
Result<> WriteDiffFlameGraph(const Diff& diff, const DiffTree& tree, const Coverage& before,
                             const Coverage& after, ByteSink& sink);

}  // namespace auxreel
