#include "decoder/analysis/views/totals_builder.h"

#include <utility>

#include "base/hash.h"

namespace auxreel {

std::size_t TotalsBuilder::HomeOf(const Routine* routine) const {
  return Scatter(reinterpret_cast<std::uintptr_t>(routine)) >> shift_;
}

// A free one, if the routine has none.
TotalsBuilder::Row& TotalsBuilder::SlotOf(const Routine& routine) {
  std::size_t at = HomeOf(&routine);
  while (rows_[at].routine != &routine) [[unlikely]] {
    if (rows_[at].routine == nullptr) break;
    at = (at + 1) & (SIZE_MAX >> shift_);
  }
  return rows_[at];
}

[[gnu::noinline]] TotalsBuilder::Row& TotalsBuilder::AddRow(const Routine& routine) {
  if (3 * ++used_ > rows_.size()) {
    const HugeVector<Row> old = std::exchange(rows_, HugeVector<Row>(2 * rows_.size()));
    --shift_;
    for (const Row& row : old) {
      if (row.routine != nullptr) SlotOf(*row.routine) = row;
    }
    for (Row*& row : path_) row = &SlotOf(*row->routine);
  }
  return SlotOf(routine) = {&routine};
}

TotalsBuilder::Row& TotalsBuilder::Open(const Routine& routine, std::uint64_t clock) {
  Row* row = &SlotOf(routine);
  if (row->routine == nullptr) [[unlikely]]
    row = &AddRow(routine);
  row->total -= clock & -static_cast<std::uint64_t>(row->open() == 0);
  ++row->calls;
  path_.emplace_back() = row;
  return *row;
}

void TotalsBuilder::Shut(std::uint64_t clock) {
  Row& row = *path_.back();
  --row.calls;
  row.total += clock & -static_cast<std::uint64_t>(row.open() == 0);
  path_.pop_back();
}

void TotalsBuilder::Enter(const Routine& routine, PerfTime time) {
  Open(routine, clock_).calls += range_.Holds(time) ? Row::kCall : 0;
}

void TotalsBuilder::Join(const Routine& routine, PerfTime /*time*/) { Open(routine, clock_); }

// It has been open since the clock stood at zero.
void TotalsBuilder::Reveal(const Routine& routine, PerfTime /*time*/) {
  Open(routine, 0).total = 0;
}

void TotalsBuilder::Leave(PerfTime /*time*/, bool /*cut_short*/) { Shut(clock_); }

void TotalsBuilder::Spend(Activity activity, PerfTime from, PerfTime to) {
  if (activity != Activity::kRunning && !wall_) return;
  const std::uint64_t cost = range_.Overlap(from, to);
  path_.back()->self += cost;
  clock_ += cost;
}

// Within the range the clock simply keeps step with the time.
[[gnu::flatten]] void TotalsBuilder::Follow(const StackChanges& run) {
  if (!range_.Holds(run.from) || !range_.Holds(run.changes.back().time)) return Replay(run, *this);
  for (const StackChange& change : run.changes) __builtin_prefetch(&rows_[HomeOf(change.entered)]);

  const std::uint64_t offset = clock_ - run.from.ns;
  std::uint64_t last = run.from.ns;
  for (const StackChange& change : run.changes) {
    const std::uint64_t now = change.time.ns;
    path_.back()->self += now - std::exchange(last, now);
    if (change.entered != nullptr) {
      Open(*change.entered, now + offset).calls += Row::kCall;
    } else {
      Shut(now + offset);
    }
  }
  clock_ = last + offset;
}

void TotalsBuilder::MoveInto(std::vector<RoutineCost>& sums) {
  for (Row& row : rows_) {
    if (row.routine == nullptr) continue;
    if (row.routine->id >= sums.size()) sums.resize(row.routine->id + 1);
    RoutineCost& sum = sums[row.routine->id];
    sum.routine = row.routine;
    sum.self += row.self;
    sum.total += row.total + (row.open() > 0 ? clock_ : 0);
    sum.count += row.calls / Row::kCall;
    row = {.routine = row.routine, .calls = row.open()};
  }
  clock_ = 0;
}

}  // namespace auxreel
