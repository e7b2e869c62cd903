#include "decoder/analysis/call_tree.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

namespace auxreel {

void CallTree::Clear() {
  ResetSlots(std::bit_ceil(2 * nodes_.size() + 4));
  nodes_.assign(1, Node{});
  outermost_.clear();
  hit_limit_ = false;
}

void CallTree::ResetSlots(std::size_t count) {
  slots_.assign(count, Slot{});
  shift_ = 32 - static_cast<unsigned>(std::countr_zero(count));
}

void CallTree::Place(Slot slot) {
  std::uint32_t at = slot.hash >> shift_;
  while (slots_[at].node != kRoot) at = Next(at);
  slots_[at] = slot;
}

CallTree::NodeId CallTree::Append(NodeId parent, const Routine& routine) {
  if (2 * nodes_.size() > slots_.size()) {
    const HugeVector<Slot> old = std::exchange(slots_, {});
    ResetSlots(2 * old.size());
    for (const Slot slot : old) {
      if (slot.node != kRoot) Place(slot);
    }
  }
  const auto id = static_cast<NodeId>(nodes_.size());
  Node& node = nodes_.emplace_back();
  node.routine = &routine;
  node.parent = parent;
  node.depth = nodes_[parent].depth + 1;
  node.key = KeyOf(nodes_[parent].key, &routine);
  if (parent == kRoot) outermost_.push_back(id);
  Place({node.key, id});
  return id;
}

CallTree::NodeId CallTree::AddChild(NodeId parent, const Routine& routine) {
  const std::uint32_t deepest = size() < kMaxNodes ? kMaxDepth : 2;
  if (nodes_[parent].depth < deepest) return Append(parent, routine);
  hit_limit_ = true;
  while (nodes_[parent].depth >= deepest) parent = nodes_[parent].parent;
  return Child(parent, routine);
}

CallTree::NodeId CallTree::AddCaller(const Routine& routine) {
  // It takes over the root's key, so the callees' slots stay as they are. So do their depths.
  const std::vector<NodeId> callees = std::exchange(outermost_, {});
  const std::uint32_t key = nodes_[kRoot].key++;
  const NodeId caller = Append(kRoot, routine);
  nodes_[caller].key = key;
  for (const NodeId callee : callees) nodes_[callee].parent = caller;
  return caller;
}

std::vector<CallTree::NodeId> CallTree::TopDown() const {
  std::vector<NodeId> order;
  order.reserve(size());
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
  nodes_.reserve(std::bit_ceil(size() + other.size()));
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
