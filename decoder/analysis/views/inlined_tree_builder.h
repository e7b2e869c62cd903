// Gives the tree that a TreeBuilder would behind an InlineSplitter, several times as fast. Inlined
// calls come and go more often than branches do, so it does not follow them. It sums the time of
// each stretch under each real call, and shares that among the stretch's pieces at the end.
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/huge_pages.h"
#include "decoder/analysis/call_tree.h"
#include "decoder/analysis/inlined_code.h"
#include "decoder/analysis/stack_observer.h"
#include "decoder/analysis/time_range.h"

namespace auxreel {

// It must be passed every branch.
class InlinedTreeBuilder : public StackObserver {
 public:
  InlinedTreeBuilder(const TimeRange& range, InlinedCode& code, std::int32_t pid);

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

  // A real call.
  struct Frame {
    const InlinedCall* at;
    std::uint64_t number;
    NodeId node;
    NodeId node_at;  // Of `at`.
  };

  // A stretch under one node. It is a cache line, and all that a branch usually touches of a table.
  struct alignas(64) Cell {
    std::uint64_t start;
    std::uint64_t end;
    const InlinedCall* before;  // Null in a free one.
    const InlinedCall* after;
    std::uint64_t time;
    NodeId node;
    NodeId node_after;
    std::uint32_t first_entry;
    std::uint32_t entry_count;

    [[nodiscard]] bool Is(const Frame& frame, std::uint64_t from, std::uint64_t to) const {
      return start == from && end == to && node == frame.node && before == frame.at;
    }
  };

  // An inlined call under one node.
  struct Site {
    EntryMarks marks;
    std::uint64_t calls = 0;
    NodeId node = CallTree::kRoot;
  };

  struct Entry {
    std::uint64_t places;
    std::size_t site;
  };

  void RunLeftOver(PerfTime from, PerfTime to);
  void Open(const Routine& routine, const InlinedCall& at);
  void RunPassed(PerfTime from, PerfTime to) {
    if (!passed_.empty()) RunLeftOver(from, to);
  }
  void Run(std::span<const Branch> branches, PerfTime from, PerfTime to);
  void FollowMaps();
  Cell& Find(std::uint64_t hash, Frame frame, std::uint64_t start, const Branch& branch);
  NodeId NodeOf(NodeId function, const InlinedCall& call);
  void MakeRoom();
  void EmptyCells();
  void EmptySites();

  const TimeRange& range_;
  InlinedCode& code_;
  InlinedCode::Process process_;
  std::uint64_t map_changes_ = 0;

  CallTree tree_;
  std::vector<Frame> frames_;  // The first is the root's.
  std::uint64_t frame_count_ = 0;
  std::vector<Branch> passed_;  // They wait for their time.
  Branch last_;                 // The one before them.

  // Open addressing, and sparse, since a second look is a mispredicted branch. Each cell in use has
  // its place in `stretches_`.
  HugeVector<Cell> cells_ = HugeVector<Cell>(16);
  unsigned shift_ = 60;
  std::vector<std::pair<Cell*, std::shared_ptr<const Stretch>>> stretches_;
  std::vector<Entry> entries_;
  std::vector<Site> sites_;
  std::unordered_map<std::uint64_t, std::size_t> site_numbers_;  // By node and call.
};

}  // namespace auxreel
