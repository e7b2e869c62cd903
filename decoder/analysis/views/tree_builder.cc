#include "decoder/analysis/views/tree_builder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "decoder/pt/in_groups.h"

namespace auxreel {

[[gnu::flatten]] void TreeBuilder::Build(const StackChanges& run) {
  // A smaller tree stays in the cache.
  constexpr std::size_t kLargeTree = 1 << 12;
  if (!range_.Holds(run.from) || !range_.Holds(run.changes.back().time)) return Replay(run, *this);
  if (tree_.size() >= kLargeTree) Prefetch(run.changes);

  // The nodes are found first and written afterwards, for the reason that in_groups.h gives.
  const std::span<const StackChange> changes = run.changes;
  if (visited_.size() < changes.size()) visited_.resize(changes.size());
  const std::size_t depth = path_.size() - 1;
  path_.resize(path_.size() + changes.size());
  CallTree::NodeId* top = &path_[depth];
  CallTree::NodeId* visited = visited_.data();
  CallTree::NodeId node = *top;
  tree_[node].self[Activity::kRunning] += changes.front().time.ns - run.from.ns;
  for (const StackChange& change : changes) {
    if (change.entered != nullptr) {
      *++top = node = tree_.Child(node, *change.entered);
    } else {
      node = *--top;
    }
    *visited++ = node;
  }
  path_.resize(static_cast<std::size_t>(top - path_.data()) + 1);

  const StackChange* change = changes.data();
  pt::InGroups<4>(
      changes.size() - 1, [&](std::size_t i) { return &tree_[visited_[i]]; },
      [&](CallTree::Node* after) {
        after->count += change->entered != nullptr ? 1 : 0;
        after->self[Activity::kRunning] += change[1].time.ns - change->time.ns;
        ++change;
      });
  tree_[node].count += change->entered != nullptr ? 1 : 0;
}

// Plays the changes on a stack of keys. No branch depends on them, so all the misses overlap.
void TreeBuilder::Prefetch(std::span<const StackChange> changes) {
  constexpr std::size_t kCallers = 16;  // Returns past these lead to keys that are merely wrong.
  constexpr std::size_t kRing = 64;
  std::array<std::uint32_t, kRing> stack{};
  std::size_t top = path_.size() - 1;
  for (std::size_t depth = top - std::min(top, kCallers); depth <= top; ++depth) {
    stack[depth % kRing] = tree_[path_[depth]].key;
  }

  std::array<std::uint32_t, kRing> entered{};
  std::size_t count = 0;
  for (const StackChange& change : changes) {
    const std::size_t calls = change.entered != nullptr ? 1 : 0;
    const std::uint32_t key = CallTree::KeyOf(stack[top % kRing], change.entered);
    entered[count % kRing] = stack[(top + 1) % kRing] = key;
    count += calls;
    top += 2 * calls - 1;
  }
  const auto keys = std::span(entered).first(std::min(count, kRing));
  for (const std::uint32_t key : keys) tree_.PrefetchSlot(key);
  for (const std::uint32_t key : keys) tree_.PrefetchNode(key);
}

}  // namespace auxreel
