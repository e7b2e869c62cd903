// Gives the sums that a TotalsBuilder would behind an InlineSplitter, several times as fast. With
// no tree, a StretchCounter's context is only a function and how deep it has recursed.
//
// An inlined function's total has two parts: its own stretches, and the real calls that it makes.
// During such a call it is open, and what else it runs meanwhile must not count twice:
//
//   drop > [release] > free_list > [release]      the second is nested in the first
//
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "decoder/analysis/call_tree.h"
#include "decoder/analysis/stack_observer.h"
#include "decoder/analysis/time_range.h"
#include "decoder/analysis/views/routine_cost.h"
#include "decoder/analysis/views/stretch_counter.h"

namespace auxreel {

// It must be passed every branch.
class InlinedTotalsBuilder : public StackObserver {
 public:
  // Without `wall`, only running costs.
  InlinedTotalsBuilder(const TimeRange& range, bool wall, InlinedCode& code, std::int32_t pid)
      : range_(range),
        wall_(wall),
        counter_(code, pid),
        calls_{{counter_.Enter(CallTree::kRoot)}} {}

  void Enter(const Routine& routine, PerfTime time) final;
  void Join(const Routine& routine, PerfTime time) final;
  void Reveal(const Routine& routine, PerfTime time) final;
  void Leave(PerfTime time, bool cut_short) final;
  void Spend(Activity activity, PerfTime from, PerfTime to) final;
  void Pass(std::span<const Branch> branches) final;
  void Follow(const StackChanges& run) final;

  // Adds the costs so far to `sums`, which go by routine, and goes on from the same open calls.
  void MoveInto(std::vector<RoutineCost>& sums);

 private:
  using RowId = CallTree::NodeId;
  using Context = StretchCounter::Context;
  using TallyId = StretchCounter::TallyId;

  struct Row {
    std::uint64_t self = 0;
    std::uint64_t total = 0;  // While it is open: less the clock.
    std::uint64_t calls = 0;
    std::uint32_t open = 0;               // How often it is on the stack.
    Context innermost = CallTree::kRoot;  // Of a real function's open calls.
  };

  // An open call of a real function.
  struct Call {
    StretchCounter::Frame frame;
    RowId row = CallTree::kRoot;
    Context outer = CallTree::kRoot;  // The function's `innermost` before it.
    std::uint64_t open_bits = 0;      // BitOf() each inlined function that it is called from.
    std::size_t open_rows = 0;        // How many there were before its caller's.
  };

  // An inlined function in a stretch, and how long that ran while the function was open.
  struct Member {
    RowId row = CallTree::kRoot;
    std::uint64_t nested = 0;
  };

  // Those of one stretch.
  struct Members {
    std::uint64_t bits = 0;
    std::uint32_t first = 0;
    std::uint32_t count = 0;
  };

  static std::uint64_t BitOf(RowId row) { return std::uint64_t{1} << row % 64; }

  RowId RowOf(const Routine& routine);
  Call& Push(const Routine& routine, StretchCounter::Frame frame);
  void OpenRow(RowId id);
  void CloseRow(RowId id);
  std::uint64_t OpenInlined(const InlinedCall& innermost);
  void CloseInlined(std::size_t keep);
  void RunPassed(PerfTime from, PerfTime to);
  void ListMembers();
  std::span<Member> MembersOf(TallyId id);
  void TakeTime();
  void TakeCalls();

  const TimeRange& range_;
  const bool wall_;
  std::uint64_t clock_ = 0;  // It runs while cost is spent.
  StretchCounter counter_;

  // Only for its numbers. A routine's row is its node under the root, and each node below that is
  // the context of one more recursion.
  CallTree numbers_;
  std::vector<Row> rows_;
  std::vector<Call> calls_;       // The first is the root's.
  std::vector<RowId> open_rows_;  // The inlined calls from which those were made.

  std::vector<Members> members_of_;  // By tally.
  std::vector<Member> members_;
};

}  // namespace auxreel
