#include "decoder/analysis/views/live_profile.h"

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
  return {};
}

Result<> LiveProfile::Finish(const LossLedger& /*ledger*/) {
  Publish();
  return {};
}

void LiveProfile::Publish() {
  const std::vector<Profile> profiles = profiler_.Take(weight_);
  Coverage coverage = analysis_.coverage();
  const bool has_trace = coverage.trace.branches > 0;
  const bool any = !profiles.empty() && profiles.front().traced == has_trace;
  const auto costs = any ? CostsByRoutine(profiles.front()) : std::vector<RoutineCost>();

  const std::lock_guard lock(mutex_);
  if (any) {
    picture_.recent.Add(profiles.front(), costs);
    picture_.whole.Add(profiles.front(), costs);
  }
  picture_.coverage = std::move(coverage);
  picture_.other_events = profiles.size() > (any ? 1U : 0U);
  published_ = std::chrono::steady_clock::now();
}

LiveProfile::Picture LiveProfile::TakePicture() {
  const std::lock_guard lock(mutex_);
  return {std::exchange(picture_.recent, {}), picture_.whole, picture_.coverage,
          picture_.other_events};
}

}  // namespace auxreel
