#include "decoder/analysis/views/profiler.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>
#include <tuple>
#include <utility>

#include "decoder/analysis/views/inlined_totals_builder.h"
#include "decoder/analysis/views/inlined_tree_builder.h"
#include "decoder/analysis/views/totals_builder.h"
#include "decoder/analysis/views/tree_builder.h"
#include "decoder/pipeline/sample_kind.h"

namespace auxreel {

// A stack whose costs the Profiler can fetch, from when it begins until it closes.
class Profiler::Stack {
 public:
  explicit Stack(Profiler& profiler) : profiler_(profiler), number_(profiler.stacks_++) {
    profiler.open_[number_] = this;
  }
  virtual ~Stack() = default;
  virtual void HandOver() = 0;

 protected:
  [[nodiscard]] Profiler& profiler() const { return profiler_; }
  void HandOverAll() {
    HandOver();
    profiler_.open_.erase(number_);
  }

 private:
  Profiler& profiler_;
  std::uint64_t number_;
};

template <typename Builder>
class Profiler::ThreadTotals final : public Builder, Stack {
 public:
  explicit ThreadTotals(Profiler& profiler, auto&&... more)
      : Builder(profiler.analysis_.stack_range(), profiler.wall_, more...), Stack(profiler) {}

  void HandOver() override { this->MoveInto(profiler().totals_); }
  void Close() override { HandOverAll(); }
};

template <typename Builder>
class Profiler::ThreadTree final : public Builder, Stack {
 public:
  ThreadTree(Profiler& profiler, const ThreadInfo& thread, auto&&... more)
      : Builder(profiler.analysis_.stack_range(), more...),
        Stack(profiler),
        thread_(thread),
        name_(&profiler.analysis_.Label(thread.comm)) {}

  void Follow(const StackChanges& run) override { this->Build(run); }

  void Rename() override {
    this->MoveInto(earlier_[name_->id], CallTree::kRoot);
    name_ = &profiler().analysis_.Label(thread_.comm);
  }

  void Reveal(const Routine& routine, PerfTime time) override {
    for (auto& [name, tree] : earlier_) tree.AddCaller(routine);
    Builder::Reveal(routine, time);
  }

  void HandOver() override {
    CallTree& total = profiler().traced_;
    for (const auto& [name, tree] : std::exchange(earlier_, {})) {
      total.Merge(tree, total.Child(CallTree::kRoot, profiler().analysis_.routines()[name]));
    }
    this->MoveInto(total, total.Child(CallTree::kRoot, *name_));
  }

  void Close() override { HandOverAll(); }

 private:
  const ThreadInfo& thread_;
  const Routine* name_;
  std::map<std::uint32_t, CallTree> earlier_;  // What it did under other names, by their labels.
};

Profiler::Profiler(Analysis& analysis)
    : analysis_(analysis), counter_(analysis.tasks(), analysis.symbols(), analysis.routines()) {}

// Which code is selected depends on the callers, and the total of calls is no span of any clock.
Profiler::Profiler(Analysis& analysis, Weight only) : Profiler(analysis) {
  flat_ = only != Weight::kCount && analysis.options().code.empty();
  wall_ = only == Weight::kWall;
}

std::optional<Detail> Profiler::Needs() const {
  const ViewOptions& options = analysis_.options();
  return options.instructions && !options.children ? Detail::kCounts : Detail::kCalls;
}

std::unique_ptr<StackObserver> Profiler::Observe(const ThreadInfo& thread) {
  if (analysis_.options().inlined && FindsInlinedCalls()) {
    InlinedCode& code = analysis_.inlined_code();
    if (flat_) return std::make_unique<ThreadTotals<InlinedTotalsBuilder>>(*this, code, thread.pid);
    return std::make_unique<ThreadTree<InlinedTreeBuilder>>(*this, thread, code, thread.pid);
  }
  if (flat_) return std::make_unique<ThreadTotals<TotalsBuilder>>(*this);
  return std::make_unique<ThreadTree<TreeBuilder>>(*this, thread);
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
  for (const auto& [number, stack] : open_) stack->HandOver();
  std::vector<Profile> profiles;
  if (!counter_.empty()) totals_ = counter_.Take();
  if (!totals_.empty()) profiles.push_back(Flatten(std::exchange(totals_, {})));
  if (traced_.hit_limit()) analysis_.NoteTreeLimit();
  if (!traced_.empty()) {
    profiles.push_back(
        Arrange({"trace", analysis_.coverage().unit(), std::exchange(traced_, {})}, true, weight));
  }
  for (auto& [key, event] : sampled_) {
    if (event.tree.hit_limit()) analysis_.NoteTreeLimit();
    if (weight != Weight::kWall && weight != Weight::kInstructions) {
      profiles.push_back(Arrange(event, false, weight));
    }
    event.tree.Clear();
  }
  return profiles;
}

Profile Profiler::Flatten(const std::vector<RoutineCost>& costs) const {
  const CostUnit unit = analysis_.coverage().unit();
  Profile profile{.event = "trace", .traced = true, .flat = true, .spent_unit = unit, .unit = unit};
  for (const RoutineCost& cost : costs) {
    if ((cost.total == 0 && cost.count == 0) || !analysis_.Select(*cost.routine, {}).taken)
      continue;
    profile.nodes.push_back({cost.routine, 1, cost.self, cost.total, cost.count});
    profile.nodes.back().spent[Activity::kRunning] = cost.self;
    profile.total += cost.self;
  }
  return profile;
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

  // Each node's callees lie together, from `ends[id]` to `ends[id + 1]`.
  std::erase_if(order, [&](CallTree::NodeId id) { return !kept[id]; });
  std::vector<std::uint32_t> ends(tree.size() + 1);
  for (const CallTree::NodeId id : order) ++ends[tree[id].parent];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  std::vector<CallTree::NodeId> callees(order.size());
  for (const CallTree::NodeId id : order) callees[--ends[tree[id].parent]] = id;

  std::vector<CallTree::NodeId> pending;  // The lightest callee first, as a stack wants them.
  const auto push_callees = [&](CallTree::NodeId parent) {
    const auto first = pending.insert(pending.end(), callees.begin() + ends[parent],
                                      callees.begin() + ends[parent + 1]);
    std::sort(first, pending.end(), [&](CallTree::NodeId a, CallTree::NodeId b) {
      return std::tie(nodes[a].total, nodes[b].routine->name, b) <
             std::tie(nodes[b].total, nodes[a].routine->name, a);
    });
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
    std::size_t row = SIZE_MAX;
    std::size_t open = 0;  // How often it is on the path.
  };
  std::vector<RoutineCost> costs;
  std::vector<Tally> tallies;       // By routine.
  std::vector<std::uint32_t> path;  // Of routines.
  for (const Profile::Node& node : profile.nodes) {
    for (; !path.empty() && path.size() >= node.depth; path.pop_back()) --tallies[path.back()].open;
    if (node.depth == 0) continue;
    if (node.routine->id >= tallies.size()) tallies.resize(node.routine->id + 1);
    Tally& tally = tallies[node.routine->id];
    if (tally.row == SIZE_MAX) {
      tally.row = costs.size();
      costs.push_back({node.routine});
    }
    RoutineCost& cost = costs[tally.row];
    cost.self += node.self;
    cost.count += node.count;
    if (tally.open++ == 0) cost.total += node.total;
    path.push_back(node.routine->id);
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
