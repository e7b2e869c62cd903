#include "decoder/analysis/lines/call_graph.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace auxreel {
namespace {

using CallNode = CountedCallGraph::Node;

// The groups of functions that call each other in a circle, each after all that it calls: Tarjan's
// strongly connected components.
std::vector<std::vector<std::size_t>> CirclesOf(const std::vector<CallNode>& nodes) {
  constexpr std::size_t kDone = SIZE_MAX;
  struct Frame {
    std::size_t node;
    std::size_t depth;  // Of `open` when it was entered.
    std::size_t next_call = 0;
  };
  std::vector<std::vector<std::size_t>> circles;
  std::vector<std::size_t> lowest(nodes.size());  // A depth in `open` that it reaches, from 1.
  std::vector<std::size_t> open;
  std::vector<Frame> stack;
  const auto enter = [&](std::size_t node) {
    open.push_back(node);
    stack.push_back({node, lowest[node] = open.size()});
  };
  for (std::size_t root = 0; root < nodes.size(); ++root) {
    if (lowest[root] == 0) enter(root);
    while (!stack.empty()) {
      const auto [node, depth, next_call] = stack.back();
      if (next_call < nodes[node].calls.size()) {
        const std::size_t callee = nodes[node].calls[next_call].callee;
        if (lowest[callee] == 0) {
          enter(callee);
        } else {
          lowest[node] = std::min(lowest[node], lowest[callee]);
          ++stack.back().next_call;
        }
        continue;
      }
      stack.pop_back();
      if (lowest[node] < depth) continue;
      circles.emplace_back(open.begin() + static_cast<std::ptrdiff_t>(depth) - 1, open.end());
      for (const std::size_t member : circles.back()) lowest[member] = kDone;
      open.resize(depth - 1);
    }
  }
  return circles;
}

// A circle counts as one function for those outside it. Within it, a call has a share of what its
// callee does alone and outside the circle.
void EstimateCalls(std::vector<CallNode>& nodes) {
  const auto circles = CirclesOf(nodes);
  std::vector<std::size_t> circle_of(nodes.size());
  for (std::size_t id = 0; id < circles.size(); ++id) {
    for (const std::size_t node : circles[id]) circle_of[node] = id;
  }
  struct Share {
    [[nodiscard]] std::uint64_t Of(std::uint64_t count) const {
      return static_cast<std::uint64_t>(__uint128_t{cost} * count / std::max(calls, count));
    }
    std::uint64_t cost = 0;
    std::uint64_t calls = 0;
  };
  std::vector<Share> by_node(nodes.size());
  std::vector<Share> by_circle(circles.size());
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    for (const auto& call : nodes[node].calls) {
      by_node[call.callee].calls += call.count;
      if (circle_of[call.callee] != circle_of[node])
        by_circle[circle_of[call.callee]].calls += call.count;
    }
  }
  for (std::size_t id = 0; id < circles.size(); ++id) {
    for (const std::size_t node : circles[id]) {
      by_node[node].cost = nodes[node].instructions;
      for (auto& call : nodes[node].calls) {
        if (circle_of[call.callee] == id) continue;
        by_node[node].cost += call.instructions = by_circle[circle_of[call.callee]].Of(call.count);
      }
      by_circle[id].cost += by_node[node].cost;
    }
    for (const std::size_t node : circles[id]) {
      for (auto& call : nodes[node].calls) {
        if (circle_of[call.callee] == id) call.instructions = by_node[call.callee].Of(call.count);
      }
    }
  }
}

std::optional<std::size_t> NodeOfTarget(const std::vector<CallNode>& nodes, const TakenEdge& edge) {
  if (edge.target == nullptr) return std::nullopt;
  const auto after = std::ranges::upper_bound(
      nodes, std::pair(edge.target->rank, edge.to), {}, [](const CallNode& node) {
        return std::pair(node.function.code->rank, node.function.start);
      });
  if (after == nodes.begin()) return std::nullopt;
  const CountedFunction& function = std::prev(after)->function;
  if (function.code != edge.target || edge.to >= function.end) return std::nullopt;
  return after - nodes.begin() - 1;
}

}  // namespace

CountedCallGraph::CountedCallGraph(const CodeProfile& profile, const EventFilter& selection) {
  for (const auto& code : profile.code) {
    for (const CountedFunction& function : code->Functions()) {
      if (!selection.TakesFunction(*function.function)) continue;
      Node& node =
          nodes.emplace_back(Node{function, code->Instructions(function.start, function.end)});
      for (const CountedInstruction& instruction : node.ran) node.instructions += instruction.count;
    }
  }
  for (Node& node : nodes) {
    const auto& [code, function, start, end] = node.function;
    for (const TakenEdge& edge : code->EdgesFrom(start, end)) {
      if (!edge.call && edge.target == code && edge.to >= start && edge.to < end) continue;
      const auto callee = NodeOfTarget(nodes, edge);
      if (callee && edge.count > 0 && (edge.call || edge.to == nodes[*callee].function.start)) {
        node.calls.push_back({edge.from, *callee, edge.count});
      }
    }
  }
  EstimateCalls(nodes);
}

}  // namespace auxreel
