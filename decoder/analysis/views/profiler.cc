#include "decoder/analysis/views/profiler.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "decoder/analysis/views/tree_builder.h"
#include "decoder/pipeline/sample_kind.h"

namespace auxreel {

class Profiler::ThreadTree final : public TreeBuilder {
 public:
  ThreadTree(Profiler& profiler, const ThreadInfo& thread)
      : TreeBuilder(profiler.analysis_.range()),
        profiler_(profiler),
        thread_(thread),
        name_(&profiler.analysis_.Label(thread.comm)) {}

  void Rename() override {
    MoveInto(earlier_[name_->id], CallTree::kRoot);
    name_ = &profiler_.analysis_.Label(thread_.comm);
  }

  void Reveal(const Routine& routine, PerfTime time) override {
    for (auto& [name, tree] : earlier_) tree.AddCaller(routine);
    TreeBuilder::Reveal(routine, time);
  }

  void HandOver() {
    CallTree& total = profiler_.traced_;
    for (const auto& [name, tree] : std::exchange(earlier_, {})) {
      total.Merge(tree, total.Child(CallTree::kRoot, profiler_.analysis_.routines()[name]));
    }
    MoveInto(total, total.Child(CallTree::kRoot, *name_));
  }

  void Close() override {
    HandOver();
    profiler_.open_.erase(this);
  }

 private:
  Profiler& profiler_;
  const ThreadInfo& thread_;
  const Routine* name_;
  std::map<std::uint32_t, CallTree> earlier_;  // What it did under other names, by their labels.
};

std::unique_ptr<StackObserver> Profiler::Observe(const ThreadInfo& thread) {
  auto tree = std::make_unique<ThreadTree>(*this, thread);
  open_.insert(tree.get());
  return tree;
}

void Profiler::OnSample(const SampleEvent& event) {
  const Sample& sample = event.sample;
  const EventInfo& info = analysis_.session().events[event.event];
  const SampleKind kind = KindOf(info.attr);
  if (kind == SampleKind::kPayload || !analysis_.range().Holds(sample.time)) return;

  const auto [found, added] = sampled_.try_emplace({kind == SampleKind::kTracepoint, event.event});
  if (added) {
    found->second.name = info.name;
    if (IsClock(info.attr)) found->second.unit = CostUnit::kNanoseconds;
  }
  CallTree& tree = found->second.tree;
  auto node = tree.Child(CallTree::kRoot,
                         analysis_.Label(ThreadName(analysis_.tasks(), sample.tid, sample.time)));
  for (const Routine* routine : analysis_.StackOf(event)) node = tree.Child(node, *routine);
  ++tree[node].count;
  tree[node].self[Activity::kRunning] += std::max<std::uint64_t>(sample.period, 1);
}

std::vector<Profile> Profiler::Take(Weight weight) {
  for (ThreadTree* tree : open_) tree->HandOver();
  std::vector<Profile> profiles;
  if (traced_.hit_limit()) analysis_.NoteTreeLimit();
  if (!traced_.empty()) {
    profiles.push_back(
        Arrange({"trace", analysis_.coverage().unit(), std::exchange(traced_, {})}, true, weight));
  }
  for (auto& [key, event] : sampled_) {
    if (event.tree.hit_limit()) analysis_.NoteTreeLimit();
    if (weight != Weight::kWall) profiles.push_back(Arrange(event, false, weight));
    event.tree.Clear();
  }
  return profiles;
}

Profile Profiler::Arrange(const EventTree& event, bool traced, Weight weight) const {
  const CallTree& tree = event.tree;
  std::vector<Profile::Node> nodes(tree.size());
  std::vector<bool> kept(tree.size());
  std::vector<CallTree::NodeId> order = tree.TopDown();
  std::vector<Selection> selected(tree.size());
  for (const CallTree::NodeId id : order) {
    selected[id] = analysis_.Select(*tree[id].routine, selected[tree[id].parent]);
  }
  for (const CallTree::NodeId id : std::views::reverse(order)) {
    Profile::Node& node = nodes[id];
    node.routine = tree[id].routine;
    node.depth = tree[id].depth - 1;
    if (selected[id].taken) {
      node.count = tree[id].count;
      node.spent = tree[id].self;
    }
    node.self = weight == Weight::kCount  ? node.count
                : weight == Weight::kWall ? node.spent.sum()
                                          : node.spent[Activity::kRunning];
    node.total += node.self;
    nodes[tree[id].parent].total += node.total;
    if (kept[id] || node.count > 0 || node.spent.sum() > 0) kept[id] = kept[tree[id].parent] = true;
  }

  // Each node's callees lie together, the lightest first, as a stack wants them.
  std::erase_if(order, [&](CallTree::NodeId id) { return !kept[id]; });
  std::ranges::sort(order, [&](CallTree::NodeId a, CallTree::NodeId b) {
    return std::tie(tree[a].parent, nodes[a].total, nodes[b].routine->name, b) <
           std::tie(tree[b].parent, nodes[b].total, nodes[a].routine->name, a);
  });
  std::vector<CallTree::NodeId> pending;
  const auto push_callees = [&](CallTree::NodeId parent) {
    const auto callees =
        std::ranges::equal_range(order, parent, {}, [&](auto id) { return tree[id].parent; });
    pending.insert(pending.end(), callees.begin(), callees.end());
  };

  Profile profile{.event = event.name,
                  .traced = traced,
                  .spent_unit = event.unit,
                  .unit = weight == Weight::kCount ? CostUnit::kEvents : event.unit,
                  .total = nodes[CallTree::kRoot].total};
  profile.nodes.reserve(order.size());
  for (push_callees(CallTree::kRoot); !pending.empty();) {
    const CallTree::NodeId id = pending.back();
    pending.pop_back();
    profile.nodes.push_back(nodes[id]);
    push_callees(id);
  }
  return profile;
}

std::vector<RoutineCost> CostsByRoutine(const Profile& profile) {
  struct Tally {
    std::size_t row = 0;
    std::size_t open = 0;  // How often it is on the path.
  };
  std::vector<RoutineCost> costs;
  std::unordered_map<const Routine*, Tally> tallies;
  std::vector<Tally*> path;
  for (const Profile::Node& node : profile.nodes) {
    for (; !path.empty() && path.size() >= node.depth; path.pop_back()) --path.back()->open;
    if (node.depth == 0) continue;
    const auto [found, added] = tallies.try_emplace(node.routine, costs.size());
    if (added) costs.push_back({node.routine});
    RoutineCost& cost = costs[found->second.row];
    cost.self += node.self;
    cost.count += node.count;
    if (found->second.open++ == 0) cost.total += node.total;
    path.push_back(&found->second);
  }
  return costs;
}

void SortCosts(std::vector<RoutineCost>& costs, CostOrder order) {
  const auto key = [&](const RoutineCost& cost) {
    const std::array keys{cost.self, cost.total, cost.count};
    return std::pair(keys[static_cast<std::size_t>(order)], cost.total);
  };
  std::ranges::sort(costs, [&](const RoutineCost& a, const RoutineCost& b) {
    return key(a) != key(b) ? key(a) > key(b)
                            : std::tie(a.routine->name, a.routine->id) <
                                  std::tie(b.routine->name, b.routine->id);
  });
}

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
