#include "decoder/analysis/views/totals_builder.h"

#include <span>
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
    for (Call& call : std::span(path_).subspan(1, depth_)) call.row = &SlotOf(*call.row->routine);
  }
  return SlotOf(routine) = {&routine};
}

TotalsBuilder::Call& TotalsBuilder::Open(const Routine& routine) {
  Row* row = &SlotOf(routine);
  if (row->routine == nullptr) row = &AddRow(routine);
  if (++depth_ == path_.size()) path_.emplace_back();
  Call& call = path_[depth_];
  call.row = row;
  call.base = row->total - clock_;
  call.self = call.calls = 0;
  return call;
}

void TotalsBuilder::Enter(const Routine& routine, PerfTime time) {
  Open(routine).calls = range_.Holds(time) ? 1 : 0;
}

void TotalsBuilder::Join(const Routine& routine, PerfTime /*time*/) { Open(routine); }

// It has been open since the clock stood at zero.
void TotalsBuilder::Reveal(const Routine& routine, PerfTime /*time*/) { Open(routine).base = 0; }

void TotalsBuilder::Leave(PerfTime /*time*/, bool /*cut_short*/) {
  const Call& call = path_[depth_--];
  call.End(call.self, clock_);
}

void TotalsBuilder::Spend(Activity activity, PerfTime from, PerfTime to) {
  if (activity != Activity::kRunning && !wall_) return;
  const std::uint64_t cost = range_.Overlap(from, to);
  path_[depth_].self += cost;
  clock_ += cost;
}

// Within the range the clock simply keeps step with the time.
[[gnu::flatten]] void TotalsBuilder::Follow(const StackChanges& run) {
  if (!range_.Holds(run.from) || !range_.Holds(run.changes.back().time)) return Replay(run, *this);
  // With more rows, the decoder has pushed most of them out of the cache.
  constexpr std::size_t kFewRows = 2048;
  if (used_ > kFewRows) {
    for (const StackChange& next : run.changes) __builtin_prefetch(&rows_[HomeOf(next.entered)]);
  }
  if (depth_ + run.changes.size() >= path_.size()) path_.resize(depth_ + run.changes.size() + 1);

  const std::uint64_t offset = clock_ - run.from.ns;
  Call* top = &path_[depth_];
  std::uint64_t self = top->self;
  std::uint64_t last = run.from.ns;
  for (const StackChange& change : run.changes) {
    self += change.time.ns - std::exchange(last, change.time.ns);
    if (change.entered == nullptr) {
      top->End(self, last + offset);
      self = (--top)->self;
      continue;
    }
    Row* row = &SlotOf(*change.entered);
    if (row->routine == nullptr) [[unlikely]] {
      depth_ = static_cast<std::size_t>(top - path_.data());
      row = &AddRow(*change.entered);
    }
    (top++)->self = std::exchange(self, 0);
    top->row = row;
    top->base = row->total - (last + offset);
    top->calls = 1;
  }
  top->self = self;
  depth_ = static_cast<std::size_t>(top - path_.data());
  clock_ = last + offset;
}

void TotalsBuilder::MoveInto(std::vector<RoutineCost>& sums) {
  for (std::size_t depth = depth_; depth > 0; --depth) {
    Call& call = path_[depth];
    call.End(call.self, clock_);
    call = {call.row};
  }
  for (Row& row : rows_) {
    if (row.routine == nullptr) continue;
    if (row.routine->id >= sums.size()) sums.resize(row.routine->id + 1);
    RoutineCost& sum = sums[row.routine->id];
    sum = {row.routine, sum.self + row.self, sum.total + row.total, sum.count + row.calls};
    row = {row.routine};
  }
  clock_ = 0;
}

}  // namespace auxreel
