#include "decoder/analysis/views/totals_builder.h"

#include <utility>

#include "base/hash.h"

namespace auxreel {

// A free one, if the routine has none.
TotalsBuilder::Row& TotalsBuilder::SlotOf(const Routine& routine) {
  std::size_t at = Scatter(reinterpret_cast<std::uintptr_t>(&routine)) >> shift_;
  while (rows_[at].cost.routine != &routine) [[unlikely]] {
    if (rows_[at].cost.routine == nullptr) break;
    at = (at + 1) & (SIZE_MAX >> shift_);
  }
  return rows_[at];
}

[[gnu::noinline]] TotalsBuilder::Row& TotalsBuilder::AddRow(const Routine& routine) {
  if (3 * ++used_ > rows_.size()) {
    const HugeVector<Row> old = std::exchange(rows_, HugeVector<Row>(2 * rows_.size()));
    --shift_;
    for (const Row& row : old) {
      if (row.cost.routine != nullptr) SlotOf(*row.cost.routine) = row;
    }
    for (Row*& row : path_) row = &SlotOf(*row->cost.routine);
  }
  return SlotOf(routine) = {{&routine}};
}

TotalsBuilder::Row& TotalsBuilder::Open(const Routine& routine, std::uint64_t clock) {
  Row* row = &SlotOf(routine);
  if (row->cost.routine == nullptr) [[unlikely]]
    row = &AddRow(routine);
  row->cost.total -= clock & -static_cast<std::uint64_t>(row->open++ == 0);
  path_.emplace_back() = row;
  return *row;
}

void TotalsBuilder::Shut(std::uint64_t clock) {
  Row& row = *path_.back();
  row.cost.total += clock & -static_cast<std::uint64_t>(--row.open == 0);
  path_.pop_back();
}

void TotalsBuilder::Enter(const Routine& routine, PerfTime time) {
  Open(routine, clock_).cost.count += range_.Holds(time) ? 1 : 0;
}

void TotalsBuilder::Join(const Routine& routine, PerfTime /*time*/) { Open(routine, clock_); }

// It has been open since the clock stood at zero.
void TotalsBuilder::Reveal(const Routine& routine, PerfTime /*time*/) {
  Open(routine, 0).cost.total = 0;
}

void TotalsBuilder::Leave(PerfTime /*time*/, bool /*cut_short*/) { Shut(clock_); }

void TotalsBuilder::Spend(Activity activity, PerfTime from, PerfTime to) {
  if (activity != Activity::kRunning && !wall_) return;
  const std::uint64_t cost = range_.Overlap(from, to);
  path_.back()->cost.self += cost;
  clock_ += cost;
}

// Within the range the clock simply keeps step with the time.
[[gnu::flatten]] void TotalsBuilder::Follow(const StackChanges& run) {
  if (!range_.Holds(run.from) || !range_.Holds(run.changes.back().time)) return Replay(run, *this);
  const std::uint64_t offset = clock_ - run.from.ns;
  std::uint64_t last = run.from.ns;
  for (const StackChange& change : run.changes) {
    const std::uint64_t now = change.time.ns;
    path_.back()->cost.self += now - std::exchange(last, now);
    if (change.entered != nullptr) {
      ++Open(*change.entered, now + offset).cost.count;
    } else {
      Shut(now + offset);
    }
  }
  clock_ = last + offset;
}

void TotalsBuilder::MoveInto(std::vector<RoutineCost>& sums) {
  for (auto& [cost, open] : rows_) {
    if (cost.routine == nullptr) continue;
    if (cost.routine->id >= sums.size()) sums.resize(cost.routine->id + 1);
    RoutineCost& sum = sums[cost.routine->id];
    sum = {cost.routine, sum.self + cost.self, sum.total + cost.total + (open > 0 ? clock_ : 0),
           sum.count + cost.count};
    cost = {cost.routine};
  }
  clock_ = 0;
}

}  // namespace auxreel
