// Sums up what one stack does within a range of time. It needs a tree of its own until it closes,
// because a return may yet put a caller above all of it.
// Owned by an Analysis, on its thread.
#pragma once

#include <span>
#include <vector>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/call_tree.h"
#include "decoder/analysis/stack_observer.h"

namespace auxreel {

class TreeBuilder : public StackObserver {
 public:
  explicit TreeBuilder(const TimeRange& range) : range_(range) {}

  void Enter(const Routine& routine, PerfTime time) override {
    const CallTree::NodeId callee = tree_.Child(innermost(), routine);
    path_.emplace_back() = callee;
    tree_[callee].count += range_.Holds(time) ? 1 : 0;
  }
  void Join(const Routine& routine, PerfTime /*time*/) override {
    path_.push_back(tree_.Child(innermost(), routine));
  }
  void Reveal(const Routine& routine, PerfTime /*time*/) override {
    path_.push_back(tree_.AddCaller(routine));
  }
  void Leave(PerfTime /*time*/, bool /*cut_short*/) override { path_.pop_back(); }
  void Spend(Activity activity, PerfTime from, PerfTime to) override {
    tree_[innermost()].self[activity] += range_.Overlap(from, to);
  }

  // Hands over the costs so far, and goes on from the same open calls.
  void MoveInto(CallTree& total, CallTree::NodeId under) {
    total.Merge(tree_, under);
    CallTree fresh;
    CallTree::NodeId parent = CallTree::kRoot;
    for (CallTree::NodeId& node : std::span(path_).subspan(1)) {
      node = parent = fresh.Child(parent, *tree_[node].routine);
    }
    tree_ = std::move(fresh);
  }

 protected:
  // Follow(), for a class that adds nothing to calls and returns.
  void Build(const StackChanges& run);

  [[nodiscard]] const CallTree& tree() const { return tree_; }
  [[nodiscard]] CallTree::NodeId innermost() const { return path_.back(); }

 private:
  void Prefetch(std::span<const StackChange> changes);

  const TimeRange& range_;
  CallTree tree_;
  std::vector<CallTree::NodeId> path_{CallTree::kRoot};
  std::vector<CallTree::NodeId> visited_;  // For Build(): the innermost node after each change.
};

}  // namespace auxreel
