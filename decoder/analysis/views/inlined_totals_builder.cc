#include "decoder/analysis/views/inlined_totals_builder.h"

#include <algorithm>
#include <utility>

namespace auxreel {
namespace {

bool IsInside(const InlinedCall& innermost, const Routine* routine) {
  const InlinedCall* call = &innermost;
  while (call->depth > 0 && call->routine != routine) call = call->caller;
  return call->depth > 0;
}

}  // namespace

InlinedTotalsBuilder::RowId InlinedTotalsBuilder::RowOf(const Routine& routine) {
  const RowId id = numbers_.Child(CallTree::kRoot, routine);
  if (id >= rows_.size()) [[unlikely]]
    rows_.resize(id + 1);
  return id;
}

void InlinedTotalsBuilder::OpenRow(RowId id) {
  Row& row = rows_[id];
  row.total -= row.open++ == 0 ? clock_ : 0;
}

void InlinedTotalsBuilder::CloseRow(RowId id) {
  Row& row = rows_[id];
  row.total += --row.open == 0 ? clock_ : 0;
}

// With its callers. Returns their bits.
std::uint64_t InlinedTotalsBuilder::OpenInlined(const InlinedCall& innermost) {
  std::uint64_t bits = 0;
  for (const InlinedCall* call = &innermost; call->depth > 0; call = call->caller) {
    const RowId row = open_rows_.emplace_back(RowOf(*call->routine));
    OpenRow(row);
    bits |= BitOf(row);
  }
  return bits;
}

void InlinedTotalsBuilder::CloseInlined(std::size_t keep) {
  for (; open_rows_.size() > keep; open_rows_.pop_back()) CloseRow(open_rows_.back());
}

// It gives the frame its context.
InlinedTotalsBuilder::Call& InlinedTotalsBuilder::Push(const Routine& routine,
                                                       StretchCounter::Frame frame) {
  const std::size_t open_rows = open_rows_.size();
  const std::uint64_t open_bits = calls_.back().open_bits | OpenInlined(*calls_.back().frame.at);
  const RowId row = RowOf(routine);
  const Context outer = rows_[row].innermost;
  frame.context = outer == CallTree::kRoot ? row : numbers_.Child(outer, routine);
  rows_[row].innermost = frame.context;
  OpenRow(row);
  return calls_.emplace_back(Call{frame, row, outer, open_bits, open_rows});
}

void InlinedTotalsBuilder::Enter(const Routine& routine, PerfTime time) {
  if (counter_.waits()) RunPassed(time, time);
  const RowId row = Push(routine, counter_.Enter({})).row;
  rows_[row].calls += range_.Holds(time) ? 1 : 0;
}

void InlinedTotalsBuilder::Join(const Routine& routine, PerfTime time) {
  if (counter_.waits()) RunPassed(time, time);
  Push(routine, counter_.Join({}));
}

// It has been open since the clock stood at zero, and so have the inlined calls that made the call
// which has returned.
void InlinedTotalsBuilder::Reveal(const Routine& routine, PerfTime /*time*/) {
  const InlinedCall& caller = counter_.Caller();
  if (caller.depth > 0) TakeTime();
  for (const InlinedCall* call = &caller; call->depth > 0; call = call->caller) {
    const RowId row = RowOf(*call->routine);
    rows_[row].total = clock_;
  }
  const RowId row = Push(routine, counter_.Join({})).row;
  rows_[row].total = 0;
}

void InlinedTotalsBuilder::Leave(PerfTime time, bool /*cut_short*/) {
  if (counter_.waits()) RunPassed(time, time);
  const Call& call = calls_.back();
  CloseRow(call.row);
  rows_[call.row].innermost = call.outer;
  CloseInlined(call.open_rows);
  calls_.pop_back();
}

void InlinedTotalsBuilder::Spend(Activity activity, PerfTime from, PerfTime to) {
  const bool runs = activity == Activity::kRunning;
  if (counter_.waits()) {
    RunPassed(from, runs ? to : from);
    if (runs) return;
  }
  if (to == from || !(runs || wall_) || calls_.size() == 1) return;
  const std::uint64_t cost = range_.Overlap(from, to);
  const std::size_t open_rows = open_rows_.size();
  OpenInlined(*calls_.back().frame.at);
  rows_[open_rows_.size() > open_rows ? open_rows_[open_rows] : calls_.back().row].self += cost;
  clock_ += cost;
  CloseInlined(open_rows);
}

void InlinedTotalsBuilder::Pass(std::span<const Branch> branches) {
  calls_.size() > 1 ? counter_.Pass(calls_.back().frame, branches) : counter_.Skip(branches);
}

[[gnu::flatten]] void InlinedTotalsBuilder::Follow(const StackChanges& run) { Replay(run, *this); }

[[gnu::flatten, gnu::noinline]] void InlinedTotalsBuilder::RunPassed(PerfTime from, PerfTime to) {
  if (members_of_.size() < counter_.size()) [[unlikely]]
    ListMembers();
  const std::uint64_t cost = range_.Overlap(from, to);
  const std::uint64_t open_bits = calls_.back().open_bits;
  clock_ += cost;
  const Members* const members_of = members_of_.data();
  counter_.Spend(calls_.back().frame, cost, range_.Holds(to), [&](TallyId id, std::uint64_t time) {
    if ((members_of[id].bits & open_bits) == 0) return;
    for (Member& member : MembersOf(id)) member.nested += rows_[member.row].open > 0 ? time : 0;
  });
  if (!counter_.full()) return;
  TakeTime();
  TakeCalls();
  counter_.Clear();
  members_of_.clear();
  members_.clear();
}

// For the tallies that are new.
[[gnu::noinline]] void InlinedTotalsBuilder::ListMembers() {
  for (auto id = static_cast<TallyId>(members_of_.size()); id < counter_.size(); ++id) {
    Members& members = members_of_.emplace_back();
    members.first = static_cast<std::uint32_t>(members_.size());
    for (const Stretch::Piece& piece : counter_.StretchOf(id).pieces) {
      for (const InlinedCall* call = piece.call; call->depth > 0; call = call->caller) {
        const RowId row = RowOf(*call->routine);
        if (std::ranges::count(MembersOf(id), row, &Member::row) > 0) continue;
        members_.push_back({row});
        members.bits |= BitOf(row);
        ++members.count;
      }
    }
  }
}

std::span<InlinedTotalsBuilder::Member> InlinedTotalsBuilder::MembersOf(TallyId id) {
  return std::span(members_).subspan(members_of_[id].first, members_of_[id].count);
}

[[gnu::noinline]] void InlinedTotalsBuilder::TakeTime() {
  for (TallyId id = 0; id < counter_.size(); ++id) {
    const std::uint64_t time = counter_.TakeTime(id);
    if (time == 0) continue;
    const Stretch& stretch = counter_.StretchOf(id);
    const Routine& function = *numbers_[counter_.ContextOf(id)].routine;
    ShareOut(stretch, time, [&](const InlinedCall& call, std::uint64_t share) {
      const RowId row = RowOf(call.depth > 0 ? *call.routine : function);
      rows_[row].self += share;
    });
    for (Member& member : MembersOf(id)) {
      const auto part_of = [&](std::uint64_t whole) {
        std::uint64_t part = 0;
        ShareOut(stretch, whole, [&](const InlinedCall& call, std::uint64_t share) {
          part += IsInside(call, numbers_[member.row].routine) ? share : 0;
        });
        return part;
      };
      rows_[member.row].total += part_of(time) - part_of(std::exchange(member.nested, 0));
    }
  }
}

[[gnu::noinline]] void InlinedTotalsBuilder::TakeCalls() {
  counter_.TakeCalls([&](Context /*context*/, const InlinedCall& call, std::uint64_t calls) {
    const RowId row = RowOf(*call.routine);
    rows_[row].calls += calls;
  });
}

void InlinedTotalsBuilder::MoveInto(std::vector<RoutineCost>& sums) {
  if (counter_.waits()) RunPassed(range_.from, range_.from);
  TakeTime();
  TakeCalls();
  for (RowId id = CallTree::kRoot + 1; id < rows_.size(); ++id) {
    Row& row = rows_[id];
    const Routine& routine = *numbers_[id].routine;
    if (routine.id >= sums.size()) sums.resize(routine.id + 1);
    RoutineCost& sum = sums[routine.id];
    const std::uint64_t total = std::max(row.self, row.total + (row.open > 0 ? clock_ : 0));
    sum = {&routine, sum.self + row.self, sum.total + total, sum.count + row.calls};
    row.self = row.total = row.calls = 0;
  }
  clock_ = 0;
}

}  // namespace auxreel
