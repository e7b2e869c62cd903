// Gives the tree that a TreeBuilder would behind an InlineSplitter, several times as fast. It
// follows only the real calls, whose nodes are the contexts of a StretchCounter.
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "decoder/analysis/call_tree.h"
#include "decoder/analysis/stack_observer.h"
#include "decoder/analysis/time_range.h"
#include "decoder/analysis/views/stretch_counter.h"

namespace auxreel {

// It must be passed every branch.
class InlinedTreeBuilder : public StackObserver {
 public:
  InlinedTreeBuilder(const TimeRange& range, InlinedCode& code, std::int32_t pid)
      : range_(range), counter_(code, pid), frames_{counter_.Enter(CallTree::kRoot)} {}

  void Enter(const Routine& routine, PerfTime time) final;
  void Join(const Routine& routine, PerfTime time) final;
  void Reveal(const Routine& routine, PerfTime time) override;
  void Leave(PerfTime time, bool cut_short) final;
  void Spend(Activity activity, PerfTime from, PerfTime to) final;
  void Pass(std::span<const Branch> branches) final;

  // Hands over the costs so far, and goes on from the same open calls.
  void MoveInto(CallTree& total, CallTree::NodeId under);

 protected:
  // For Follow().
  void Build(const StackChanges& run);

 private:
  using NodeId = CallTree::NodeId;

  void RunPassed(PerfTime from, PerfTime to) {
    if (counter_.waits()) Run(from, to);
  }
  void Run(PerfTime from, PerfTime to);
  NodeId NodeOf(NodeId function, const InlinedCall& call);
  NodeId Innermost() { return NodeOf(frames_.back().context, *frames_.back().at); }
  void TakeCounts();

  const TimeRange& range_;
  StretchCounter counter_;
  CallTree tree_;
  std::vector<StretchCounter::Frame> frames_;  // The first is the root's.
};

}  // namespace auxreel
