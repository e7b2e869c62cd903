#include "decoder/profile/interval_cutter.h"

#include <algorithm>
#include <utility>

#include "decoder/program/clock_reading.h"

namespace auxreel {
namespace {

using std::chrono::milliseconds;
using std::chrono::nanoseconds;

// Two clocks that move apart by more than this have not drifted: one was set, or the host slept.
constexpr milliseconds kClockStep{500};

}  // namespace

IntervalCutter::IntervalCutter(Reader& reader, nanoseconds length, Phase phase, EventSink& next,
                               std::function<void(const DateSpan&)> on_end)
    : ForwardingSink(next),
      reader_(reader),
      length_(std::chrono::ceil<milliseconds>(length)),
      phase_(phase),
      on_end_(std::move(on_end)) {}

IntervalCutter::Moment IntervalCutter::Now() const {
  const ClockReading reading = ClockReading::Take(reader_.images().clock());
  const bool of_events = reading.records.ns != 0;
  return {Date(nanoseconds(reading.wall_ns)),
          of_events ? reading.records : PerfTime{reading.monotonic_ns}, of_events};
}

void IntervalCutter::Open(Date start, const Moment& now) {
  opened_ = now;
  dates_ = {start, start + length_};
  if (phase_ == Phase::kWallClock) dates_.end -= start.time_since_epoch() % length_;
  end_ = {now.time.ns + static_cast<std::uint64_t>((dates_.end - now.date).count())};
}

void IntervalCutter::Reach(PerfTime time) {
  while (time >= end_) {
    const Moment now = Now();
    if (now.time < end_) return;  // Damaged trace can have any time.
    on_end_(dates_);
    const auto step = std::chrono::round<milliseconds>(now.date - opened_.date -
                                                       nanoseconds(now.time.ns - opened_.time.ns));
    Open(dates_.end + (std::chrono::abs(step) > kClockStep ? step : milliseconds()), now);
  }
}

DateSpan IntervalCutter::SoFar() const {
  const Date now = opened_.date + nanoseconds(Now().time.ns - opened_.time.ns);
  return {dates_.start,
          std::max<Date>(std::chrono::ceil<milliseconds>(now), dates_.start + milliseconds(1))};
}

void IntervalCutter::OnSession(const Session& session) {
  if (end_ == kEndOfTime) {
    const Moment now = Now();
    Open(std::chrono::floor<milliseconds>(now.date), now);
  }
  next().OnSession(session);
}

void IntervalCutter::OnSideband(const SidebandEvent& event) {
  ReachEvent(event.sideband.id.time);
  next().OnSideband(event);
}

void IntervalCutter::OnSample(const SampleEvent& event) {
  ReachEvent(event.sample.time);
  next().OnSample(event);
}

void IntervalCutter::OnBranches(const BranchRun& run) {
  BranchRun part = run;
  for (auto rest = run.branches; !rest.empty(); rest = rest.subspan(part.branches.size())) {
    ReachEvent(rest.front().time);
    part.branches = rest;
    if (opened_.of_events && rest.front().time < end_ && rest.back().time >= end_) {
      part.branches = {rest.begin(), std::ranges::find_if(rest, [&](const Branch& branch) {
                         return branch.time >= end_;
                       })};
    }
    next().OnBranches(part);
  }
}

Result<> IntervalCutter::Flush() {
  if (end_ == kEndOfTime) return next().Flush();
  const Moment now = Now();
  Reach(now.of_events ? reader_.delivered_until() : now.time);
  return next().Flush();
}

Result<> IntervalCutter::Finish(const LossLedger& summary) {
  if (end_ == kEndOfTime) return next().Finish(summary);
  Reach(Now().time);
  Result<> finished = next().Finish(summary);
  on_end_(SoFar());
  return finished;
}

}  // namespace auxreel
