// Stands in front of a sink, and says when one interval of a live recording has been delivered to
// it and nothing of the next. Each event falls in the interval of its own time, however late it is
// decoded. Where the events' clock cannot be read, as in an emulator or a replay, they go by the
// time at which they are delivered. Owned by the thread that feeds the Reader.
#pragma once

#include <chrono>
#include <functional>

#include "base/wall_time.h"
#include "decoder/reader.h"

namespace auxreel {

class IntervalCutter final : public ForwardingSink {
 public:
  // Where the intervals end: at whole multiples of their length on the wall clock, or from now on.
  enum class Phase { kWallClock, kFromNow };

  // `on_end` gets the dates of each interval, in whole milliseconds. The last comes from Finish().
  IntervalCutter(Reader& reader, std::chrono::nanoseconds length, Phase phase, EventSink& next,
                 std::function<void(const DateSpan&)> on_end);

  // Of the interval that is open.
  [[nodiscard]] DateSpan SoFar() const;

  void OnSession(const Session& session) override;
  void OnSideband(const SidebandEvent& event) override;
  void OnSample(const SampleEvent& event) override;
  void OnBranches(const BranchRun& run) override;
  Result<> Flush() override;
  Result<> Finish(const LossLedger& summary) override;

 private:
  // The present, on the wall clock and on the clock that intervals are cut by.
  struct Moment {
    Date date;
    PerfTime time;
    bool of_events = false;
  };

  [[nodiscard]] Moment Now() const;
  void Open(Date start, const Moment& now);
  void Reach(PerfTime time);
  void ReachEvent(PerfTime time) {
    if (time >= end_ && opened_.of_events) Reach(time);
  }

  Reader& reader_;
  const std::chrono::milliseconds length_;
  const Phase phase_;
  const std::function<void(const DateSpan&)> on_end_;

  Moment opened_;
  DateSpan dates_;
  PerfTime end_ = kEndOfTime;
};

}  // namespace auxreel
