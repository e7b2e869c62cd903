#include "decoder/analysis/call_tree.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "base/hash.h"

namespace auxreel {

void CallTree::Clear() {
  nodes_.assign(1, Node{});
  slots_.assign(16, kRoot);
  used_slots_ = 0;
  outermost_.clear();
  hit_limit_ = false;
}

std::size_t CallTree::SlotOf(NodeId parent, const Routine& routine) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = Scatter(std::uint64_t{parent} << 24 ^ routine.id) >> 36 & mask;
  for (; slots_[slot] != kRoot; slot = (slot + 1) & mask) {
    const Node& node = nodes_[slots_[slot]];
    if (node.parent == parent && node.routine == &routine) break;
  }
  return slot;
}

CallTree::NodeId CallTree::Find(NodeId parent, const Routine& routine) const {
  return slots_[SlotOf(parent, routine)];
}

CallTree::NodeId CallTree::Append(NodeId parent, const Routine& routine) {
  const auto id = static_cast<NodeId>(nodes_.size());
  nodes_.push_back({.routine = &routine, .parent = parent, .depth = nodes_[parent].depth + 1});
  if (parent == kRoot) outermost_.push_back(id);
  if (2 * ++used_slots_ < slots_.size()) {
    slots_[SlotOf(parent, routine)] = id;
    return id;
  }
  slots_.assign(std::bit_ceil(3 * nodes_.size()), kRoot);
  used_slots_ = nodes_.size();
  for (NodeId i = 1; i <= id; ++i) slots_[SlotOf(nodes_[i].parent, *nodes_[i].routine)] = i;
  return id;
}

CallTree::NodeId CallTree::Child(NodeId parent, const Routine& routine) {
  if (const NodeId known = Find(parent, routine); known != kRoot) return known;
  const std::uint32_t deepest = size() < kMaxNodes ? kMaxDepth : 2;
  if (nodes_[parent].depth < deepest) return Append(parent, routine);
  hit_limit_ = true;
  while (nodes_[parent].depth >= deepest) parent = nodes_[parent].parent;
  return Child(parent, routine);
}

CallTree::NodeId CallTree::AddCaller(const Routine& routine) {
  // The callees move first, in case one of them is the same routine. Their depths stay as they are.
  const std::vector<NodeId> callees = std::exchange(outermost_, {});
  const auto caller = static_cast<NodeId>(nodes_.size());
  for (const NodeId callee : callees) nodes_[callee].parent = caller;
  used_slots_ += callees.size();
  Append(kRoot, routine);
  for (const NodeId callee : callees) slots_[SlotOf(caller, *nodes_[callee].routine)] = callee;
  return caller;
}

std::vector<CallTree::NodeId> CallTree::TopDown() const {
  std::vector<NodeId> order;
  std::vector<bool> listed(size());
  listed[kRoot] = true;
  for (NodeId id = 1; id < size(); ++id) {
    const auto start = std::ssize(order);
    for (NodeId at = id; !listed[at]; at = nodes_[at].parent) {
      listed[at] = true;
      order.push_back(at);
    }
    std::reverse(order.begin() + start, order.end());
  }
  return order;
}

void CallTree::Merge(const CallTree& other, NodeId under) {
  std::vector<NodeId> ours(other.size(), under);
  for (const NodeId id : other.TopDown()) {
    ours[id] = Child(ours[other[id].parent], *other[id].routine);
    nodes_[ours[id]].count += other[id].count;
    nodes_[ours[id]].self += other[id].self;
  }
  hit_limit_ |= other.hit_limit_;
}

std::vector<Spent> CallTree::Totals() const {
  std::vector<Spent> totals(size());
  const std::vector<NodeId> order = TopDown();
  for (const NodeId id : std::views::reverse(order)) {
    totals[id] += nodes_[id].self;
    totals[nodes_[id].parent] += totals[id];
  }
  totals[kRoot] += nodes_[kRoot].self;
  return totals;
}

}  // namespace auxreel
