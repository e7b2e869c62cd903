#include "decoder/analysis/lines/path_comparison.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

namespace auxreel {
namespace {

using RunCounts = FlowGraph::Counts;

constexpr std::size_t kSlowRun = 0;
constexpr std::size_t kTypicalRun = 1;
constexpr std::size_t kMostCauses = 128;
constexpr double kLeastShare = 0.01;  // Of the difference in time.

double Real(std::uint64_t count) { return static_cast<double>(count); }

// How many times as often something happened in the slow call.
double Ratio(const RunCounts& count) {
  if (count[kTypicalRun] == 0) return std::numeric_limits<double>::infinity();
  return Real(count[kSlowRun]) / Real(count[kTypicalRun]);
}

// Where the same code is in another process, which may have mapped it elsewhere.
std::uint64_t Translate(std::uint64_t address, const KeptMaps& from, const KeptMaps& to) {
  for (const Mapping& old : from.mappings) {
    if (address < old.start || address >= old.end) continue;
    for (const Mapping& other : to.mappings) {
      const std::uint64_t within = old.OffsetOf(address) - other.file_offset;
      if (within < other.end - other.start && other.image->name() == old.image->name()) {
        return other.start + within;
      }
    }
  }
  return address;
}

// A CountedPath, arranged by context.
struct IndexedPath {
  IndexedPath(const CallPath& call, const KeptMaps* common) : path(call.Counted()) {
    const auto move = [&](std::initializer_list<std::uint64_t*> addresses) {
      if (common == nullptr || call.maps() == nullptr || call.maps()->pid == common->pid) return;
      for (std::uint64_t* address : addresses)
        *address = Translate(*address, *call.maps(), *common);
    };
    entries.resize(path.contexts.size());
    callees.resize(path.contexts.size());
    for (BranchTally::Entry& entry : path.tally.entries()) {
      move({&entry.key.start, &entry.key.from, &entry.key.to});
      entries[entry.key.context].push_back(&entry);
    }
    for (std::uint32_t id = 0; id < path.contexts.size(); ++id) {
      CountedPath::Context& context = path.contexts[id];
      move({&context.site, &context.callee});
      if (id > 0 && !context.interrupt)
        callees[context.parent][{context.site, context.callee}] = id;
    }
  }

  // Timing packets are too far apart to time a branch, so each instruction costs the same.
  [[nodiscard]] double TimePerInstruction(std::uint64_t duration) const {
    double running = Real(duration) - Real(path.interrupted);
    double instructions = 1;
    for (const BranchTally::Entry& entry : path.tally.entries()) {
      running -= entry.time;
      instructions += Real(entry.instructions);
    }
    return std::max(running, 1.0) / instructions;
  }

  void Weigh(double rate) {
    costs.resize(path.contexts.size());
    for (std::size_t id = costs.size(); id-- > 0;) {
      for (const auto* entry : entries[id])
        costs[id] += rate * Real(entry->instructions) + entry->time;
      if (id > 0 && !path.contexts[id].interrupt) costs[path.contexts[id].parent] += costs[id];
    }
  }

  [[nodiscard]] FlowGraph::Run RunOf(std::uint32_t context) const {
    FlowGraph::Run run;
    for (const BranchTally::Entry* entry : entries[context]) {
      const auto& [id, start, from, to] = entry->key;
      const std::uint64_t until = RanUntil(from, to, entry->flags);
      if (start != 0 && start < until) run.straights.push_back({start, until, entry->count});
      if (until == from || (entry->flags & branch_flag::kCall) != 0) continue;
      run.jumps.push_back(
          {from, (entry->flags & branch_flag::kReturn) != 0 ? 0 : to, entry->count});
    }
    return run;
  }

  // Of each node, with its callees. Instructions are shared out by bytes.
  [[nodiscard]] std::vector<double> CostsIn(const FlowGraph& graph, std::uint32_t context,
                                            double rate) const {
    std::vector<double> by_node(graph.nodes.size());
    const auto charge = [&](std::uint64_t address, double cost) {
      if (const std::size_t node = graph.NodeAt(address); node != FlowGraph::kNone)
        by_node[node] += cost;
    };
    for (const BranchTally::Entry* entry : entries[context]) {
      const std::uint64_t start = entry->key.start;
      const std::uint64_t until = RanUntil(entry->key.from, entry->key.to, entry->flags);
      charge(entry->key.from, entry->time);
      for (std::size_t id = graph.NodeAt(start);
           id < by_node.size() && graph.nodes[id].start < until; ++id) {
        const FlowGraph::Node& node = graph.nodes[id];
        const std::uint64_t bytes = std::min(node.end, until) - std::max(node.start, start);
        if (start < until)
          by_node[id] += rate * Real(entry->instructions) * Real(bytes) / Real(until - start);
      }
    }
    for (const auto& [call, id] : callees[context]) charge(call.first, costs[id]);
    return by_node;
  }

  CountedPath path;
  std::vector<std::vector<const BranchTally::Entry*>> entries;
  std::vector<std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint32_t>> callees;
  std::vector<double> costs;  // With callees.
};

// Why the nodes of one function ran more often.
class ExtraRuns {
 public:
  ExtraRuns(const FlowGraph& graph, const RunCounts& calls) : graph_(graph), calls_(calls) {}

  void Charge(std::size_t node, double extra) {
    const auto cause = CauseOf(node);
    if (!cause) return;
    Charged& charged = charged_[*cause];
    charged.extra += extra;
    if (extra > charged.most) charged = {charged.extra, extra, node};
  }

  // As in a PathComparison.
  [[nodiscard]] std::vector<std::vector<PathDifference>> Causes() const {
    std::vector<std::vector<PathDifference>> causes;
    for (const auto& [cause, charged] : charged_) {
      const auto [is_loop, index] = cause;
      auto& found = causes.emplace_back(1, is_loop ? OfLoop(index) : OfArc(index));
      found[0].extra = charged.extra;
      if (is_loop) continue;
      if (const auto loop = LongerLoopAround(charged.dearest)) found.push_back(OfLoop(*loop));
    }
    return causes;
  }

 private:
  using Cause = std::pair<bool, std::size_t>;  // A loop, or else an arc.
  struct Charged {
    double extra = 0;
    double most = 0;
    std::size_t dearest = 0;
  };

  // A node's count is a product: for each loop around it the trips, and the share of those trips
  // that come its way. The factor that has grown most is the cause.
  [[nodiscard]] std::optional<Cause> CauseOf(std::size_t node) const {
    std::optional<Cause> cause;
    double most = 1;
    RunCounts inner = graph_.nodes[node].count;
    for (std::size_t id = graph_.nodes[node].loop;; id = graph_.loops[id].parent) {
      const bool top = id == FlowGraph::kNone;
      const RunCounts& passes = top ? calls_ : graph_.loops[id].passes;
      if (passes[kTypicalRun] > 0 && Ratio(inner) > most * Ratio(passes)) {
        if (const auto arc = TurnTowards(node, Ratio(passes), Ratio(inner))) {
          cause = {false, *arc};
          most = Ratio(inner) / Ratio(passes);
        }
      }
      if (top) return cause;
      inner = graph_.loops[id].entries;
      node = graph_.loops[id].header;
      if (inner[kTypicalRun] > 0 && Ratio(passes) > most * Ratio(inner)) {
        cause = {true, id};
        most = Ratio(passes) / Ratio(inner);
      }
    }
  }

  // Goes back from a node to the branch at which the ratio rises from `usual` towards `raised`.
  [[nodiscard]] std::optional<std::size_t> TurnTowards(std::size_t node, double usual,
                                                       double raised) const {
    const auto surplus = [&](std::size_t arc) {
      const RunCounts& count = graph_.arcs[arc].count;
      return graph_.arcs[arc].back ? 0 : Real(count[kSlowRun]) - usual * Real(count[kTypicalRun]);
    };
    std::optional<std::size_t> turn;
    do {
      const std::vector<std::size_t>& in = graph_.nodes[node].in;
      const auto arc = std::ranges::max_element(in, {}, surplus);
      if (arc == in.end() || surplus(*arc) <= 0) break;
      node = graph_.arcs[*arc].from;
      if (graph_.nodes[node].count != graph_.arcs[*arc].count &&
          graph_.nodes[node].jumped != RunCounts{}) {
        turn = *arc;
      }
    } while (Ratio(graph_.nodes[node].count) >= std::sqrt(usual * raised));
    return turn;
  }

  [[nodiscard]] std::optional<std::size_t> LongerLoopAround(std::size_t node) const {
    std::optional<std::size_t> outermost;
    for (auto id = graph_.nodes[node].loop; id != FlowGraph::kNone; id = graph_.loops[id].parent) {
      const FlowGraph::Loop& loop = graph_.loops[id];
      const bool longer =
          loop.trips[kTypicalRun] == 0 || Ratio(loop.trips) > 1.5 * Ratio(loop.entries);
      if (longer && loop.trips[kSlowRun] > 0) outermost = id;
    }
    return outermost;
  }

  [[nodiscard]] PathDifference OfArc(std::size_t index) const {
    const FlowGraph::Node& from = graph_.nodes[graph_.arcs[index].from];
    return {.tests = {from.last()}, .count = graph_.arcs[index].count, .reached = from.count};
  }

  [[nodiscard]] PathDifference OfLoop(std::size_t index) const {
    const FlowGraph::Loop& loop = graph_.loops[index];
    return {true, loop.tests, loop.ends, {}, loop.trips, loop.entries};
  }

  const FlowGraph& graph_;
  const RunCounts calls_;
  std::map<Cause, Charged> charged_;
};

class PathComparer {
 public:
  PathComparer(const TimedPath& slow, const TimedPath& typical)
      : slow_(slow.path, nullptr),
        typical_(typical.path, slow.path.maps()),
        rate_(slow_.TimePerInstruction(slow.duration)),
        difference_(Real(slow.duration) - Real(typical.duration)) {
    slow_.Weigh(rate_);
    typical_.Weigh(rate_);
  }

  PathComparison Compare() {
    PathComparison result{.incomplete = slow_.path.incomplete || typical_.path.incomplete};
    if (slow_.costs.empty() || typical_.costs.empty() || difference_ <= 0) return result;
    for (waiting_.emplace_back(0, 0); !waiting_.empty();) {
      const auto [slow, typical] = waiting_.back();
      waiting_.pop_back();
      Visit(slow, typical);
    }
    std::ranges::stable_sort(causes_, std::greater(),
                             [](const auto& cause) { return cause[0].extra; });
    causes_.resize(std::min(causes_.size(), kMostCauses));
    result.causes = std::move(causes_);
    return result;
  }

 private:
  void Visit(std::uint32_t slow, std::uint32_t typical) {
    const std::array runs{slow_.RunOf(slow), typical_.RunOf(typical)};
    const FlowGraph graph(slow_.path.contexts[slow].callee, runs);
    const RunCounts calls{slow_.path.contexts[slow].calls, typical_.path.contexts[typical].calls};
    const std::vector<double> slow_costs = slow_.CostsIn(graph, slow, rate_);
    const std::vector<double> typical_costs = typical_.CostsIn(graph, typical, rate_);

    ExtraRuns extra_runs(graph, calls);
    for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
      const RunCounts& count = graph.nodes[node].count;
      const double extra = count[kTypicalRun] == 0
                               ? slow_costs[node]
                               : (Ratio(count) - Ratio(calls)) * typical_costs[node];
      if (extra > 0) extra_runs.Charge(node, extra);
    }
    for (std::vector<PathDifference>& cause : extra_runs.Causes()) Keep(slow, std::move(cause));
    VisitCallees(graph, slow, typical);
  }

  void VisitCallees(const FlowGraph& graph, std::uint32_t slow, std::uint32_t typical) {
    for (const auto& [call, callee] : slow_.callees[slow]) {
      const std::size_t node = graph.NodeAt(call.first);
      if (node == FlowGraph::kNone || graph.nodes[node].count[kTypicalRun] == 0) continue;
      const RunCounts& reached = graph.nodes[node].count;
      RunCounts calls{slow_.path.contexts[callee].calls, 0};
      double more_calls = slow_.costs[callee];
      if (const auto twin = typical_.callees[typical].find(call);
          twin != typical_.callees[typical].end()) {
        calls[kTypicalRun] = typical_.path.contexts[twin->second].calls;
        const double typical_cost = typical_.costs[twin->second];
        more_calls = (Ratio(calls) - Ratio(reached)) * typical_cost;
        if (Matters(slow_.costs[callee] - Ratio(calls) * typical_cost)) {
          waiting_.emplace_back(callee, twin->second);
        }
      }
      // Only a call through a pointer can go elsewhere.
      Keep(slow,
           {{.tests = {call.first}, .count = calls, .reached = reached, .extra = more_calls}});
    }
  }

  [[nodiscard]] bool Matters(double extra) const { return extra >= kLeastShare * difference_; }

  void Keep(std::uint32_t context, std::vector<PathDifference> cause) {
    if (!Matters(cause[0].extra)) return;
    for (; context != 0; context = slow_.path.contexts[context].parent) {
      for (PathDifference& each : cause)
        each.call_sites.push_back(slow_.path.contexts[context].site);
    }
    causes_.push_back(std::move(cause));
  }

  IndexedPath slow_;
  IndexedPath typical_;
  const double rate_;
  const double difference_;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> waiting_;  // Contexts to compare.
  std::vector<std::vector<PathDifference>> causes_;
};

}  // namespace

PathComparison CompareCallPaths(const TimedPath& slow, const TimedPath& typical) {
  return PathComparer(slow, typical).Compare();
}

}  // namespace auxreel
