#include "decoder/analysis/views/inlined_tree_builder.h"

#include <utility>

namespace auxreel {

void InlinedTreeBuilder::Enter(const Routine& routine, PerfTime time) {
  RunPassed(time, time);
  const NodeId node = tree_.Child(Innermost(), routine);
  frames_.push_back(counter_.Enter(node));
  tree_[node].count += range_.Holds(time) ? 1 : 0;
}

void InlinedTreeBuilder::Join(const Routine& routine, PerfTime time) {
  RunPassed(time, time);
  frames_.push_back(counter_.Join(tree_.Child(Innermost(), routine)));
}

// What has returned was called from within these inlined calls.
void InlinedTreeBuilder::Reveal(const Routine& routine, PerfTime /*time*/) {
  for (const InlinedCall* call = &counter_.Caller(); call->depth > 0; call = call->caller) {
    tree_.AddCaller(*call->routine);
  }
  frames_.push_back(counter_.Join(tree_.AddCaller(routine)));
}

void InlinedTreeBuilder::Leave(PerfTime time, bool /*cut_short*/) {
  RunPassed(time, time);
  frames_.pop_back();
}

void InlinedTreeBuilder::Spend(Activity activity, PerfTime from, PerfTime to) {
  const bool runs = activity == Activity::kRunning && counter_.waits();
  RunPassed(from, runs ? to : from);
  if (!runs && to > from) tree_[Innermost()].self[activity] += range_.Overlap(from, to);
}

void InlinedTreeBuilder::Pass(std::span<const Branch> branches) {
  frames_.size() > 1 ? counter_.Pass(frames_.back(), branches) : counter_.Skip(branches);
}

[[gnu::flatten]] void InlinedTreeBuilder::Build(const StackChanges& run) { Replay(run, *this); }

[[gnu::flatten, gnu::noinline]] void InlinedTreeBuilder::Run(PerfTime from, PerfTime to) {
  counter_.Spend(frames_.back(), range_.Overlap(from, to), range_.Holds(to),
                 [](StretchCounter::TallyId /*id*/, std::uint64_t /*time*/) {});
  if (!counter_.full()) return;
  TakeCounts();
  counter_.Clear();
}

InlinedTreeBuilder::NodeId InlinedTreeBuilder::NodeOf(NodeId function, const InlinedCall& call) {
  return call.depth == 0 ? function : tree_.Child(NodeOf(function, *call.caller), *call.routine);
}

[[gnu::noinline]] void InlinedTreeBuilder::TakeCounts() {
  for (StretchCounter::TallyId id = 0; id < counter_.size(); ++id) {
    ShareOut(counter_.StretchOf(id), counter_.TakeTime(id),
             [&](const InlinedCall& call, std::uint64_t time) {
               tree_[NodeOf(counter_.ContextOf(id), call)].self[Activity::kRunning] += time;
             });
  }
  counter_.TakeCalls([&](NodeId function, const InlinedCall& call, std::uint64_t calls) {
    tree_[NodeOf(function, call)].count += calls;
  });
}

void InlinedTreeBuilder::MoveInto(CallTree& total, NodeId under) {
  RunPassed(range_.from, range_.from);
  TakeCounts();
  counter_.ClearContexts();
  total.Merge(tree_, under);
  const CallTree old = std::exchange(tree_, {});
  for (std::size_t i = 1; i < frames_.size(); ++i) {
    const NodeId caller = NodeOf(frames_[i - 1].context, *frames_[i - 1].at);
    frames_[i].context = tree_.Child(caller, *old[frames_[i].context].routine);
  }
}

}  // namespace auxreel
