#include "decoder/analysis/views/live_profile.h"

#include <algorithm>
#include <utility>

namespace auxreel {

void LiveProfile::Table::Add(const Profile& more, const std::vector<RoutineCost>& more_costs) {
  if (more.event != profile.event) {
    *this = {{.event = more.event, .traced = more.traced, .unit = more.unit}};
  }
  profile.total += more.total;
  for (const RoutineCost& cost : more_costs) {
    RoutineCost& sum = costs[cost.routine];
    sum = {cost.routine, sum.self + cost.self, sum.total + cost.total, sum.count + cost.count};
  }
}

Result<> LiveProfile::Flush() {
  constexpr std::chrono::milliseconds kPublishEvery{100};
  if (std::chrono::steady_clock::now() - published_ >= kPublishEvery) Publish();
  return Profiler::Flush();
}

Result<> LiveProfile::Finish(const LossLedger& summary) {
  AUXREEL_TRY(Profiler::Finish(summary));
  Publish();
  return {};
}

void LiveProfile::Publish() {
  const std::vector<Profile> profiles = Take(weight_);
  const bool has_trace = coverage().trace.branches > 0;
  const bool any = !profiles.empty() && profiles.front().traced == has_trace;
  const auto costs = any ? CostsByRoutine(profiles.front()) : std::vector<RoutineCost>();

  const std::lock_guard lock(mutex_);
  if (any) {
    picture_.recent.Add(profiles.front(), costs);
    picture_.whole.Add(profiles.front(), costs);
  }
  picture_.coverage = coverage().Sentences();
  if (profiles.size() > (any ? 1 : 0)) {
    picture_.coverage.emplace_back("Other events are not shown: see 'auxreel report'.");
  }
  published_ = std::chrono::steady_clock::now();
}

LiveProfile::Picture LiveProfile::TakePicture() {
  const std::lock_guard lock(mutex_);
  return {std::exchange(picture_.recent, {}), picture_.whole, picture_.coverage};
}

std::vector<std::string> DrawTop(const LiveProfile::Picture& picture, const TopLayout& layout) {
  std::vector<std::string> lines = picture.coverage;
  for (std::string& sentence : lines) sentence = fmt::format("# {}", sentence);
  const LiveProfile::Table& table = layout.whole ? picture.whole : picture.recent;
  const char* span = layout.whole ? "Since the start" : "In the last interval";
  if (table.costs.empty()) {
    lines.push_back(fmt::format("# {}, nothing ran.", span));
    return lines;
  }
  lines.push_back(fmt::format("# {}, {}", span, TableTitle(table.profile)));
  lines.push_back(TableHeading(table.profile));

  std::vector<RoutineCost> costs;
  costs.reserve(table.costs.size());
  for (const auto& [routine, cost] : table.costs) costs.push_back(cost);
  SortCosts(costs, layout.order);
  costs.resize(std::min(costs.size(), layout.rows));
  for (const RoutineCost& cost : costs) lines.push_back(TableRow(table.profile, cost));
  return lines;
}

}  // namespace auxreel
