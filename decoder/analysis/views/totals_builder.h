// Sums up what one stack does within a range of time, by routine and without a call tree. A clock
// runs while cost is spent. When a call ends, its routine's total becomes what it was when the call
// began, plus how far the clock has gone since. That overwrites what a recursion has added:
//
//   event        clock   total of f
//   enter f      10      100
//   enter f      15      100
//   leave f      18      103
//   leave f      30      120
//
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <vector>

#include "base/huge_pages.h"
#include "decoder/analysis/stack_observer.h"
#include "decoder/analysis/time_range.h"
#include "decoder/analysis/views/routine_cost.h"

namespace auxreel {

class TotalsBuilder : public StackObserver {
 public:
  // Without `wall`, only running costs.
  TotalsBuilder(const TimeRange& range, bool wall) : range_(range), wall_(wall) {}

  void Enter(const Routine& routine, PerfTime time) final;
  void Join(const Routine& routine, PerfTime time) final;
  void Reveal(const Routine& routine, PerfTime time) final;
  void Leave(PerfTime time, bool cut_short) final;
  void Spend(Activity activity, PerfTime from, PerfTime to) final;
  void Follow(const StackChanges& run) final;

  // Adds the costs so far to `sums`, which go by routine, and goes on from the same open calls.
  void MoveInto(std::vector<RoutineCost>& sums);

 private:
  // Half a cache line.
  struct alignas(32) Row {
    const Routine* routine = nullptr;
    std::uint64_t self = 0;
    std::uint64_t total = 0;
    std::uint64_t calls = 0;
  };

  // An open call. It writes to its row only once, when it ends.
  struct Call {
    Row* row = nullptr;
    std::uint64_t base = 0;  // The row's total, less the clock, when it began.
    std::uint64_t self = 0;
    std::uint64_t calls = 0;  // 1 if it counts as one.

    void End(std::uint64_t own, std::uint64_t clock) const {
      row->self += own;
      row->total = base + clock;
      row->calls += calls;
    }
  };

  [[nodiscard]] std::size_t HomeOf(const Routine* routine) const;
  Row& SlotOf(const Routine& routine);
  Row& AddRow(const Routine& routine);
  Call& Open(const Routine& routine);

  const TimeRange& range_;
  const bool wall_;
  std::uint64_t clock_ = 0;

  // A program may have thousands of stacks, so each has rows only for what it has run: by open
  // addressing, at most a third full.
  HugeVector<Row> rows_ = HugeVector<Row>(16);
  unsigned shift_ = 60;
  std::size_t used_ = 0;
  std::vector<Call> path_{Call{}};  // The open calls are those from 1 to `depth_`.
  std::size_t depth_ = 0;
};

}  // namespace auxreel
