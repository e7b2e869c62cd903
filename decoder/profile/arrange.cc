#include "decoder/profile/arrange.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace auxreel {
namespace {

constexpr auto kWeightWords =
    std::to_array<std::string_view>({"cpu", "wall", "count", "instructions"});

// By node.
std::vector<const Routine*> RoutinesOfNodes(const StackProfile& stacks, RoutineStore& routines) {
  std::vector<const Routine*> by_location(stacks.locations.size());
  for (std::size_t at = 1; at < by_location.size(); ++at) {
    const StackProfile::Location& location = stacks.locations[at];
    const auto& function = stacks.functions[stacks.LinesOf(location).back().function];
    by_location[at] = &routines.Get(stacks.strings[function.name],
                                    stacks.strings[stacks.mappings[location.mapping].file],
                                    function.linkage_name != 0);
  }
  std::vector<const Routine*> by_node(stacks.nodes.size());
  for (std::size_t node = 1; node < by_node.size(); ++node) {
    const auto [parent, frame] = stacks.nodes[node];
    by_node[node] = parent == 0 ? &routines.Get(stacks.strings[frame]) : by_location[frame];
  }
  return by_node;
}

Profile ArrangeEvent(const StackProfile& stacks, const StackProfile::Event& event, Weight weight,
                     const std::vector<const Routine*>& routines) {
  using Index = StackProfile::Index;
  const auto parent_of = [&](Index node) { return stacks.nodes[node].parent; };
  std::vector<std::uint64_t> totals(stacks.nodes.size());
  std::vector<bool> kept(stacks.nodes.size());
  std::vector<Index> order;
  for (auto node = static_cast<Index>(stacks.nodes.size() - 1); node > 0; --node) {
    if (!kept[node] && !event.At(node).any()) continue;
    totals[node] += Weigh(event.At(node), weight);
    totals[parent_of(node)] += totals[node];
    kept[parent_of(node)] = true;
    order.push_back(node);
  }

  // Each node's callees lie together, the lightest first, as a stack wants them.
  std::ranges::sort(order, [&](Index a, Index b) {
    return std::tie(stacks.nodes[a].parent, totals[a], routines[b]->name, b) <
           std::tie(stacks.nodes[b].parent, totals[b], routines[a]->name, a);
  });
  std::vector<std::pair<Index, std::uint32_t>> pending;  // With their depths.
  const auto push_callees = [&](Index parent, std::uint32_t depth) {
    for (const Index callee : std::ranges::equal_range(order, parent, {}, parent_of)) {
      pending.emplace_back(callee, depth);
    }
  };

  Profile profile{.event = event.name,
                  .traced = event.traced,
                  .spent_unit = event.unit,
                  .unit = weight == Weight::kCount ? CostUnit::kEvents : event.unit,
                  .total = totals[0]};
  profile.nodes.reserve(order.size());
  for (push_callees(0, 0); !pending.empty();) {
    const auto [node, depth] = pending.back();
    pending.pop_back();
    const StackProfile::Cost cost = event.At(node);
    profile.nodes.push_back({.routine = routines[node],
                             .depth = depth,
                             .self = Weigh(cost, weight),
                             .total = totals[node],
                             .count = cost.count});
    push_callees(node, depth + 1);
  }
  return profile;
}

}  // namespace

std::optional<Weight> ParseWeight(std::string_view word) {
  const auto* const found = std::ranges::find(kWeightWords, word);
  if (found == kWeightWords.end()) return std::nullopt;
  return static_cast<Weight>(found - kWeightWords.begin());
}

std::string_view NameOfWeight(Weight weight) {
  return kWeightWords[static_cast<std::size_t>(weight)];
}

bool HasWeight(const StackProfile::Event& event, Weight weight) {
  const bool timed_trace = event.traced && event.unit == CostUnit::kNanoseconds;
  return !event.empty() && (weight != Weight::kWall || timed_trace) &&
         (weight != Weight::kInstructions || event.unit == CostUnit::kInstructions);
}

std::vector<Profile> ArrangeProfiles(const StackProfile& stacks, Weight weight,
                                     RoutineStore& routines) {
  const std::vector<const Routine*> by_node = RoutinesOfNodes(stacks, routines);
  std::vector<Profile> profiles;
  for (const StackProfile::Event& event : stacks.events) {
    if (HasWeight(event, weight)) profiles.push_back(ArrangeEvent(stacks, event, weight, by_node));
  }
  return profiles;
}

}  // namespace auxreel
