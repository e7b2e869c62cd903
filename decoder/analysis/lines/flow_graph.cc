#include "decoder/analysis/lines/flow_graph.h"

#include <algorithm>
#include <map>
#include <utility>

#include "proto/event/events.h"

namespace auxreel {
namespace {

using GraphCounts = FlowGraph::Counts;

// Code that is longer than a jump or two.
constexpr std::uint64_t kShortestLoopBody = 8;

// Only where instructions start is known, so the next one may be this far on.
bool Adjoins(const FlowGraph::Node& before, std::uint64_t start) {
  return start - before.end < kLongestInstruction;
}

// When a depth-first search came to each node, and when it left it.
struct DepthFirstOrder {
  DepthFirstOrder(const FlowGraph& graph, std::size_t root)
      : entered(graph.nodes.size()), left(graph.nodes.size()) {
    if (root != FlowGraph::kNone) Search(graph, root);
    for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
      if (graph.nodes[node].in.empty()) Search(graph, node);
    }
    for (std::size_t node = 0; node < graph.nodes.size(); ++node) Search(graph, node);
  }

  void Search(const FlowGraph& graph, std::size_t root) {
    std::vector<std::pair<std::size_t, std::size_t>> stack;  // Each with its next arc.
    const auto enter = [&](std::size_t node) {
      if (entered[node] != 0) return;
      entered[node] = ++clock;
      order.push_back(node);
      stack.emplace_back(node, 0);
    };
    for (enter(root); !stack.empty();) {
      const auto [node, next] = stack.back();
      if (next < graph.nodes[node].out.size()) {
        ++stack.back().second;
        enter(graph.arcs[graph.nodes[node].out[next]].to);
      } else {
        left[node] = ++clock;
        stack.pop_back();
      }
    }
  }

  [[nodiscard]] bool IsBelow(std::size_t node, std::size_t ancestor) const {
    return entered[ancestor] <= entered[node] && left[node] <= left[ancestor];
  }

  std::vector<std::size_t> entered;
  std::vector<std::size_t> left;
  std::vector<std::size_t> order;
  std::size_t clock = 0;
};

}  // namespace

FlowGraph::FlowGraph(std::uint64_t entry, std::span<const Run> runs) {
  MakeNodes(runs);
  MakeArcs(runs);
  FindLoops(entry);
}

std::size_t FlowGraph::NodeAt(std::uint64_t address) const {
  const auto after = std::ranges::upper_bound(nodes, address, {}, &Node::start);
  if (after == nodes.begin() || address >= std::prev(after)->end) return kNone;
  return static_cast<std::size_t>(after - nodes.begin()) - 1;
}

void FlowGraph::MakeNodes(std::span<const Run> runs) {
  struct Cut {
    GraphCounts change{};  // It wraps.
    bool divides = false;
  };
  std::map<std::uint64_t, Cut> cuts;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (const auto& [start, end, count] : runs[run].straights) {
      cuts[start].change[run] += count;
      cuts[end].change[run] -= count;
    }
    for (const Run::Jump& jump : runs[run].jumps) {
      cuts[jump.from + 1].divides = cuts[jump.to].divides = true;
    }
  }

  GraphCounts count{};
  bool divided = true;
  for (auto cut = cuts.begin(); cut != cuts.end(); ++cut) {
    for (std::size_t run = 0; run < count.size(); ++run) count[run] += cut->second.change[run];
    divided |= cut->second.divides;
    if (count == GraphCounts{}) continue;
    if (divided || nodes.back().count != count || !Adjoins(nodes.back(), cut->first)) {
      nodes.push_back({.start = cut->first, .count = count});
    }
    nodes.back().end = std::next(cut)->first;
    divided = false;
  }
}

void FlowGraph::AddArc(const Arc& arc) {
  nodes[arc.from].out.push_back(arcs.size());
  nodes[arc.to].in.push_back(arcs.size());
  arcs.push_back(arc);
}

void FlowGraph::MakeArcs(std::span<const Run> runs) {
  std::map<std::pair<std::size_t, std::size_t>, GraphCounts> jumps;
  std::vector<GraphCounts> arrived(nodes.size());
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (const Run::Jump& jump : runs[run].jumps) {
      const std::size_t from = NodeAt(jump.from);
      const std::size_t to = NodeAt(jump.to);
      if (from != kNone) nodes[from].jumped[run] += jump.count;
      if (to != kNone) arrived[to][run] += jump.count;
      if (from != kNone && to != kNone) jumps[{from, to}][run] += jump.count;
    }
  }
  // What did not jump fell through, unless a call never returned. Then the next node has run only
  // as often as jumps led there.
  const auto rest = [](std::uint64_t all, std::uint64_t part) { return all - std::min(all, part); };
  for (std::size_t to = 1; to < nodes.size(); ++to) {
    const Node& before = nodes[to - 1];
    if (!Adjoins(before, nodes[to].start)) continue;
    Arc arc{to - 1, to};
    for (std::size_t run = 0; run < runs.size(); ++run) {
      arc.count[run] = std::min(rest(before.count[run], before.jumped[run]),
                                rest(nodes[to].count[run], arrived[to][run]));
    }
    if (arc.count != GraphCounts{}) AddArc(arc);
  }
  for (const auto& [ends, count] : jumps) AddArc({ends.first, ends.second, count, true});
}

// An arc to a node that the search is still within closes a loop. The loop is what reaches that
// arc without passing its header.
void FlowGraph::FindLoops(std::uint64_t entry) {
  const DepthFirstOrder search(*this, NodeAt(entry));
  for (Arc& arc : arcs) arc.back = search.IsBelow(arc.from, arc.to);
  std::vector<bool> inside(nodes.size());
  const auto body_of = [&](std::size_t header, std::size_t only_latch) {
    std::vector<std::size_t> body{header};
    inside[header] = true;
    for (std::size_t next = 0; next < body.size(); ++next) {
      for (const std::size_t arc : nodes[body[next]].in) {
        const std::size_t from = arcs[arc].from;
        if (next == 0 && only_latch != kNone && arc != only_latch) continue;
        if (inside[from] || !search.IsBelow(from, header)) continue;
        inside[from] = true;
        body.push_back(from);
      }
    }
    return body;
  };
  for (const std::size_t header : search.order) {
    if (std::ranges::none_of(nodes[header].in, [&](std::size_t arc) { return arcs[arc].back; })) {
      continue;
    }
    std::vector<std::size_t> body = body_of(header, kNone);
    const std::size_t inner_latch = InnerLatchOf(header, inside);
    AddLoop(header, inside, body, inner_latch);
    for (const std::size_t node : body) inside[node] = false;
    if (inner_latch == kNone) continue;
    body = body_of(header, inner_latch);
    AddLoop(header, inside, body, kNone);
    for (const std::size_t node : body) inside[node] = false;
  }
}

// A loop that begins with another may have no instruction before it, so that both have one header.
// The inner one's jump back is taken far more often than the rest, and falls through into the
// outer.
std::size_t FlowGraph::InnerLatchOf(std::size_t header, const std::vector<bool>& inside) const {
  constexpr std::uint64_t kFarMore = 8;
  const auto taken = [&](std::size_t arc) {
    return arcs[arc].back ? arcs[arc].count[0] + arcs[arc].count[1] : 0;
  };
  const std::size_t busiest = std::ranges::max(nodes[header].in, {}, taken);
  std::uint64_t others = 0;
  for (const std::size_t arc : nodes[header].in) others += arc != busiest ? taken(arc) : 0;
  const bool goes_on = std::ranges::any_of(nodes[arcs[busiest].from].out, [&](std::size_t arc) {
    return !arcs[arc].jump && inside[arcs[arc].to];
  });
  return arcs[busiest].jump && goes_on && others > 0 && taken(busiest) >= kFarMore * others
             ? busiest
             : kNone;
}

void FlowGraph::AddLoop(std::size_t header, const std::vector<bool>& inside,
                        std::span<const std::size_t> body, std::size_t inner_latch) {
  const Node& head = nodes[header];
  Loop loop{.header = header, .parent = head.loop, .entries = head.count, .passes = head.count};
  for (std::size_t run = 0; inner_latch != kNone && run < loop.passes.size(); ++run) {
    loop.passes[run] -= std::min(loop.passes[run], arcs[inner_latch].count[run]);
  }
  loop.trips = loop.passes;
  std::uint64_t size = 0;
  for (const std::size_t id : body) {
    Node& node = nodes[id];
    node.loop = loops.size();
    if (id != header) size += node.end - node.start;
    for (const std::size_t out : node.out) {
      const Arc& arc = arcs[out];
      if (arc.to == header) {
        for (std::size_t run = 0; run < arc.count.size(); ++run) {
          loop.entries[run] -= std::min(loop.entries[run], arc.count[run]);
        }
      }
      if (out == inner_latch || (arc.to != header && inside[arc.to])) continue;
      (node.jumped != GraphCounts{} ? loop.tests : loop.ends).push_back(node.last());
    }
  }

  // Where the test comes before the body, as in `while` without optimisation, the pass that fails
  // it is no trip.
  const bool tests_first =
      size > kShortestLoopBody &&
      std::ranges::none_of(head.out, [&](std::size_t arc) { return arcs[arc].to == header; });
  for (const std::size_t out : head.out) {
    if (!tests_first || inside[arcs[out].to]) continue;
    for (std::size_t run = 0; run < loop.trips.size(); ++run) {
      loop.trips[run] -= std::min(loop.trips[run], arcs[out].count[run]);
    }
  }
  loops.push_back(std::move(loop));
}

}  // namespace auxreel
