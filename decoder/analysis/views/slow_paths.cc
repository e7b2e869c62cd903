#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "decoder/analysis/views/explanation.h"

namespace auxreel {
namespace {

using NodeId = CallTree::NodeId;

class Comparison {
 public:
  Comparison(const CallTree& slow, const CallTree& typical, bool paths_only)
      : slow_(slow), paths_only_(paths_only), totals_(slow.Totals()), nodes_(slow.size()) {
    const std::vector<Spent> typical_totals = typical.Totals();
    const auto pair_up = [&](Node& node, NodeId twin) {
      node.twin = twin;
      if (paths_only) return;
      node.typical_total = typical_totals[twin].sum();
      node.typical_self = typical[twin].self.sum();
      node.typical_calls = typical[twin].count;
    };
    pair_up(nodes_[CallTree::kRoot], CallTree::kRoot);
    for (const NodeId id : slow.TopDown()) {
      Node& parent = nodes_[slow[id].parent];
      parent.callees.push_back(id);
      const NodeId twin =
          parent.twin ? typical.Find(*parent.twin, *slow[id].routine) : CallTree::kRoot;
      if (twin != CallTree::kRoot) pair_up(nodes_[id], twin);
    }
  }

  // Of a node that both calls pass through.
  void Visit(NodeId id, std::vector<SlowPath>& found) const {
    if (slow_[id].self.sum() > nodes_[id].typical_self) found.push_back(Describe(id, true));
    for (const NodeId callee : nodes_[id].callees) {
      if (Extra(callee) == 0) continue;
      if (OnlyPassesOn(callee)) {
        Visit(callee, found);
      } else {
        found.push_back(Describe(callee, false));
      }
    }
  }

 private:
  struct Node {
    std::optional<NodeId> twin;  // The same path in the typical call.
    std::uint64_t typical_total = 0;
    std::uint64_t typical_self = 0;
    std::uint64_t typical_calls = 0;
    std::vector<NodeId> callees;
  };

  [[nodiscard]] std::uint64_t Extra(NodeId id) const {
    return totals_[id].sum() - std::min(totals_[id].sum(), nodes_[id].typical_total);
  }

  // The callee that has more than half of the node's extra time.
  [[nodiscard]] std::optional<NodeId> Heavy(NodeId id) const {
    const std::vector<NodeId>& callees = nodes_[id].callees;
    const auto most = std::ranges::max_element(callees, {}, [&](NodeId at) { return Extra(at); });
    if (most == callees.end() || 2 * Extra(*most) <= Extra(id)) return std::nullopt;
    return *most;
  }

  // Every sleep ends in the scheduler. What tells them apart is the call that entered the kernel.
  [[nodiscard]] bool OnlySleeps(NodeId id) const {
    const Routine* caller = slow_[slow_[id].parent].routine;
    return slow_[id].routine->in_kernel() && caller != nullptr && caller->function != nullptr &&
           !caller->in_kernel() && 2 * totals_[id][Activity::kRunning] < totals_[id].sum();
  }

  // Whether the typical call does the same here, and the cause lies further in.
  [[nodiscard]] bool OnlyPassesOn(NodeId id) const {
    if (!nodes_[id].twin || (Heavy(id) && OnlySleeps(*Heavy(id)))) return false;
    if (!paths_only_) return Heavy(id) && slow_[id].count < 2 * nodes_[id].typical_calls;
    std::optional<NodeId> at = Heavy(id);
    while (at && nodes_[*at].twin) at = Heavy(*at);
    return at.has_value();
  }

  [[nodiscard]] SlowPath Describe(NodeId id, bool own_code) const {
    const Node& node = nodes_[id];
    SlowPath slow_path{.own_code = own_code,
                       .slow = own_code ? slow_[id].self : totals_[id],
                       .typical = own_code ? node.typical_self : node.typical_total,
                       .slow_calls = slow_[id].count,
                       .typical_calls = node.typical_calls};
    for (NodeId at = id; at != CallTree::kRoot; at = slow_[at].parent) {
      slow_path.path.push_back(slow_[at].routine);
    }
    std::ranges::reverse(slow_path.path);
    slow_path.innermost_extra = slow_path.extra();
    for (auto at = Heavy(id); at && !own_code && !OnlySleeps(*at); at = Heavy(*at)) {
      slow_path.mostly_in.push_back(slow_[*at].routine);
      slow_path.innermost_extra = Extra(*at);
    }
    return slow_path;
  }

  const CallTree& slow_;
  bool paths_only_;
  std::vector<Spent> totals_;
  std::vector<Node> nodes_;
};

// A cause that recurs has a small share at each depth. Those add up at the outermost.
std::vector<SlowPath> FoldRecursion(std::vector<SlowPath> slow_paths) {
  std::ranges::stable_sort(slow_paths, {}, [](const SlowPath& each) { return each.path.size(); });
  std::vector<SlowPath> folded;
  std::map<std::tuple<bool, const Routine*, std::set<const Routine*>>, std::size_t> places;
  for (SlowPath& each : slow_paths) {
    const auto [place, added] =
        places.try_emplace({each.own_code, each.path.empty() ? nullptr : each.path.back(),
                            std::set(each.path.begin(), each.path.end())},
                           folded.size());
    if (added || folded[place->second].path.size() == each.path.size()) {
      folded.push_back(std::move(each));
      continue;
    }
    SlowPath& outer = folded[place->second];
    outer.slow += each.slow;
    outer.typical += each.typical;
    outer.slow_calls += each.slow_calls;
    outer.typical_calls += each.typical_calls;
    if (each.mostly_in == outer.mostly_in) outer.innermost_extra += each.innermost_extra;
  }
  return folded;
}

}  // namespace

std::vector<SlowPath> FindSlowPaths(const CallTree& slow, const CallTree& typical,
                                    bool paths_only) {
  std::vector<SlowPath> slow_paths;
  Comparison(slow, typical, paths_only).Visit(CallTree::kRoot, slow_paths);
  slow_paths = FoldRecursion(std::move(slow_paths));
  std::ranges::stable_sort(slow_paths, std::greater(), &SlowPath::extra);
  return slow_paths;
}

}  // namespace auxreel
