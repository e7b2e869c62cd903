// Sums up what one stack does within a range of time, by routine and without a call tree. A clock
// runs while cost is spent, and a routine's total is how far that goes while any call of it is
// open:
//
//   event        clock   open calls of f   total of f
//   enter f      10      1                 -10
//   enter f      15      2                 -10
//   leave f      18      1                 -10
//   leave f      30      0                 20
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
    static constexpr std::uint64_t kCall = 1 << 22;

    const Routine* routine = nullptr;
    std::uint64_t self = 0;
    std::uint64_t total = 0;
    std::uint64_t calls = 0;  // In units of kCall, and below those how many are open.

    [[nodiscard]] std::uint64_t open() const { return calls % kCall; }
  };

  [[nodiscard]] std::size_t HomeOf(const Routine* routine) const;
  Row& SlotOf(const Routine& routine);
  Row& AddRow(const Routine& routine);
  Row& Open(const Routine& routine, std::uint64_t clock);
  void Shut(std::uint64_t clock);

  const TimeRange& range_;
  const bool wall_;
  std::uint64_t clock_ = 0;

  // A program may have thousands of stacks, so each has rows only for what it has run: by open
  // addressing, at most a third full.
  HugeVector<Row> rows_ = HugeVector<Row>(16);
  unsigned shift_ = 60;
  std::size_t used_ = 0;
  std::vector<Row*> path_;  // Of the open calls.
};

}  // namespace auxreel
