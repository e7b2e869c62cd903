#include "decoder/analysis/views/inlined_tree_builder.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "decoder/analysis/pace.h"

namespace auxreel {
namespace {

constexpr std::size_t kMostInlinedCells = 1 << 19;  // 32 MiB.
constexpr std::size_t kCellsForEachStretch = 4;
constexpr std::size_t kMostInlinedSites = 1 << 21;

}  // namespace

InlinedTreeBuilder::InlinedTreeBuilder(const TimeRange& range, InlinedCode& code, std::int32_t pid)
    : range_(range),
      code_(code),
      process_{pid},
      frames_{{&code.own(), 0, CallTree::kRoot, CallTree::kRoot}} {}

void InlinedTreeBuilder::Open(const Routine& routine, const InlinedCall& at) {
  const NodeId node = tree_.Child(frames_.back().node_at, routine);
  frames_.push_back({&at, ++frame_count_, node, node});
}

void InlinedTreeBuilder::Enter(const Routine& routine, PerfTime time) {
  RunPassed(time, time);
  Open(routine, code_.own());
  tree_[frames_.back().node].count += range_.Holds(time) ? 1 : 0;
}

void InlinedTreeBuilder::Join(const Routine& routine, PerfTime time) {
  RunPassed(time, time);
  Open(routine, code_.unknown());
}

// What has returned was called from within these inlined calls.
void InlinedTreeBuilder::Reveal(const Routine& routine, PerfTime /*time*/) {
  for (const InlinedCall* call = &code_.CallerAfter(process_.pid, last_); call->depth > 0;
       call = call->caller) {
    tree_.AddCaller(*call->routine);
  }
  const NodeId node = tree_.AddCaller(routine);
  frames_.push_back({&code_.unknown(), ++frame_count_, node, node});
}

void InlinedTreeBuilder::Leave(PerfTime time, bool /*cut_short*/) {
  RunPassed(time, time);
  frames_.pop_back();
}

void InlinedTreeBuilder::Spend(Activity activity, PerfTime from, PerfTime to) {
  const bool runs = activity == Activity::kRunning && !passed_.empty();
  RunPassed(from, runs ? to : from);
  if (!runs) tree_[frames_.back().node_at].self[activity] += range_.Overlap(from, to);
}

void InlinedTreeBuilder::Pass(std::span<const Branch> branches) {
  if (frames_.size() > 1) {
    passed_.insert(passed_.end(), branches.begin(), branches.end());
  } else if (!branches.empty()) {
    last_ = branches.back();
  }
}

// As Replay() would, without copying the branches.
[[gnu::flatten]] void InlinedTreeBuilder::Build(const StackChanges& run) {
  PerfTime from = run.from;
  const Branch* unpassed = run.first;
  for (const auto& [entered, time, branch] : run.changes) {
    const std::span<const Branch> branches(std::exchange(unpassed, branch + 1), branch + 1);
    if (passed_.empty()) [[likely]] {
      if (!branches.empty()) Run(branches, from, time);
    } else {
      Pass(branches);
      RunPassed(from, time);
    }
    from = time;
    entered != nullptr ? Enter(*entered, time) : Leave(time, /*cut_short=*/false);
  }
}

[[gnu::noinline]] void InlinedTreeBuilder::RunLeftOver(PerfTime from, PerfTime to) {
  Run(passed_, from, to);
  passed_.clear();
}

// A cell is found by the branch before its stretch, which tells the inlined call that it comes from
// without waiting for the last cell to load. So the look-ups of many branches overlap.
void InlinedTreeBuilder::Run(std::span<const Branch> branches, PerfTime from, PerfTime to) {
  if (map_changes_ != code_.map_changes()) [[unlikely]]
    FollowMaps();
  std::uint64_t instructions = 0;
  for (const Branch& branch : branches) instructions += branch.instructions;
  const std::uint64_t cost = range_.Overlap(from, to);
  const Pace pace({}, {cost}, instructions);
  const std::uint64_t counts = range_.Holds(to) ? 1 : 0;

  Frame frame = frames_.back();
  std::uint64_t source = last_.from;
  std::uint64_t start = last_.to;
  std::uint64_t spent = instructions = 0;
  Cell* cell = nullptr;
  for (const Branch& branch : branches) {
    const std::uint64_t end = StretchEnd(branch);
    const std::uint64_t hash = Scatter((source << 16) + (start << 32) + (end << 8) + frame.node);
    cell = &cells_[hash >> shift_];
    if (!cell->Is(frame, start, end)) [[unlikely]]
      cell = &Find(hash, frame, start, branch);
    instructions += branch.instructions;
    const std::uint64_t until = pace.After(instructions).ns;
    cell->time += until - std::exchange(spent, until);
    for (const Entry& entry : std::span(entries_).subspan(cell->first_entry, cell->entry_count)) {
      Site& site = sites_[entry.site];
      site.calls += site.marks.Enter(frame.number, entry.places) ? counts : 0;
    }
    frame.at = cell->after;
    source = branch.from;
    start = branch.to;
  }
  cell->time += cost - spent;
  frames_.back().at = frame.at;
  frames_.back().node_at = cell->node_after;
  last_ = branches.back();
}

[[gnu::noinline]] void InlinedTreeBuilder::FollowMaps() {
  map_changes_ = code_.map_changes();
  const std::uint64_t version = code_.VersionOf(process_.pid);
  if (std::exchange(process_.version, version) != version) EmptyCells();
}

[[gnu::noinline]] InlinedTreeBuilder::Cell& InlinedTreeBuilder::Find(std::uint64_t hash,
                                                                     Frame frame,
                                                                     std::uint64_t start,
                                                                     const Branch& branch) {
  const std::uint64_t end = StretchEnd(branch);
  std::size_t at = hash >> shift_;
  for (; cells_[at].before != nullptr; at = (at + 1) & (cells_.size() - 1)) {
    if (cells_[at].Is(frame, start, end)) return cells_[at];
  }
  if (kCellsForEachStretch * stretches_.size() >= cells_.size()) {
    MakeRoom();
    at = hash >> shift_;
  }
  const auto& stretch = code_.StretchOf(process_, *frame.at, start, branch);
  const InlinedCall& after = *stretch->pieces.back().call;
  stretches_.emplace_back(&cells_[at], stretch);
  cells_[at] = {.start = start,
                .end = end,
                .before = frame.at,
                .after = &after,
                .node = frame.node,
                .node_after = NodeOf(frame.node, after),
                .first_entry = static_cast<std::uint32_t>(entries_.size()),
                .entry_count = static_cast<std::uint32_t>(stretch->entries.size())};
  for (const auto& [call, places] : stretch->entries) {
    const auto [number, added] =
        site_numbers_.try_emplace(std::uint64_t{frame.node} << 32 | call->id, sites_.size());
    if (added) sites_.push_back({.node = NodeOf(frame.node, *call)});
    entries_.push_back({places, number->second});
  }
  return cells_[at];
}

InlinedTreeBuilder::NodeId InlinedTreeBuilder::NodeOf(NodeId function, const InlinedCall& call) {
  return call.depth == 0 ? function : tree_.Child(NodeOf(function, *call.caller), *call.routine);
}

// What is still in use is learnt again.
void InlinedTreeBuilder::MakeRoom() {
  EmptyCells();
  if (sites_.size() > kMostInlinedSites) EmptySites();
  if (cells_.size() == kMostInlinedCells) return;
  cells_ = HugeVector<Cell>(2 * cells_.size());
  --shift_;
}

void InlinedTreeBuilder::EmptyCells() {
  for (const auto& [cell, stretch] : stretches_) {
    // The share of one instruction, and what is left over, which goes to the first ones.
    const std::uint64_t share = cell->time / stretch->instructions;
    std::uint64_t rest = cell->time % stretch->instructions;
    for (const auto& [call, instructions] : stretch->pieces) {
      const std::uint64_t extra = std::min<std::uint64_t>(rest, instructions);
      tree_[NodeOf(cell->node, *call)].self[Activity::kRunning] += share * instructions + extra;
      rest -= extra;
    }
    *cell = {};
  }
  stretches_.clear();
  entries_.clear();
}

void InlinedTreeBuilder::EmptySites() {
  for (const Site& site : sites_) tree_[site.node].count += site.calls;
  sites_.clear();
  site_numbers_.clear();
}

void InlinedTreeBuilder::MoveInto(CallTree& total, NodeId under) {
  EmptyCells();
  EmptySites();
  total.Merge(tree_, under);
  const CallTree old = std::exchange(tree_, {});
  for (std::size_t i = 1; i < frames_.size(); ++i) {
    Frame& frame = frames_[i];
    frame.node = tree_.Child(frames_[i - 1].node_at, *old[frame.node].routine);
    frame.node_at = NodeOf(frame.node, *frame.at);
  }
}

}  // namespace auxreel
