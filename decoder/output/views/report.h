#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "decoder/analysis/coverage.h"
#include "decoder/analysis/views/profiler.h"
#include "decoder/output/chunk_writer.h"

namespace auxreel {

enum class CostOrder { kSelf, kTotal, kCount };

struct ReportOptions {
  bool tree = false;
  CostOrder order = CostOrder::kSelf;
  std::size_t limit = SIZE_MAX;  // Of rows for each event.
  double min_percent = 0;        // Of the total.
};

void SortCosts(std::vector<RoutineCost>& costs, CostOrder order);

// The lines of the table that `report` and `top` share, safe for a terminal.
std::string TableTitle(const Profile& profile);
std::string TableHeading(const Profile& profile);
std::string TableRow(const Profile& profile, const RoutineCost& cost, std::size_t indent = 0);

void WriteReportText(std::span<const Profile> profiles, const Coverage& coverage,
                     const ReportOptions& options, ChunkWriter& out);
void WriteReportJson(std::span<const Profile> profiles, const Coverage& coverage,
                     const ReportOptions& options, ChunkWriter& out);

}  // namespace auxreel
