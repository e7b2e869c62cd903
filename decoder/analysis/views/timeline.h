// The view behind the Perfetto export: for each thread its calls, its scheduler states and its
// other events, and for each CPU its frequency. Owned by an Analysis, on its thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "decoder/analysis/analysis.h"

namespace auxreel {

// Takes a timeline as it is made, since one is too large to keep. Events come out of time order;
// among those of the same time, their order counts. All text may be untrusted.
class TimelineSink {
 public:
  using Track = std::uint64_t;

  struct Extras {
    std::string_view key;  // Of an argument, if any.
    std::string_view value;
    std::uint64_t flow_out = 0;  // The two ends of an arrow share a number.
    std::uint64_t flow_in = 0;
  };

  virtual ~TimelineSink() = default;

  Track NewTrack() { return ++last_track_; }

  // These two may be given again, with a new name.
  virtual void DescribeProcess(Track track, std::int32_t pid, std::string_view name) = 0;
  virtual void DescribeThread(Track track, std::int32_t pid, std::int32_t tid,
                              std::string_view name) = 0;

  // With `parent` 0 it is at the top.
  virtual Track AddTrack(std::string_view name, Track parent) = 0;
  virtual Track AddCounter(std::string_view name) = 0;

  virtual void Begin(Track track, PerfTime time, const Routine& name, const Extras& extras) = 0;
  virtual void End(Track track, PerfTime time, const Extras& extras) = 0;
  virtual void Instant(Track track, PerfTime time, const Routine& name, const Extras& extras) = 0;
  virtual void Count(Track track, PerfTime time, std::int64_t value) = 0;

  // Comes last. `labels` makes the names of the events that show it.
  virtual void AddCoverage(Track track, PerfTime time, const Coverage& coverage,
                           Routines& labels) = 0;
  virtual Result<> Flush() = 0;

 private:
  Track last_track_ = 0;
};

class Timeline final : public AnalysisListener, public StackObserverFactory {
 public:
  Timeline(Analysis& analysis, std::chrono::nanoseconds min_duration, TimelineSink& out);
  ~Timeline() override;

 private:
  using Track = TimelineSink::Track;
  class Slices;
  struct Thread;

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;
  void OnSample(const SampleEvent& event) override;
  void OnGap(const Gap& gap) override;
  Result<> Flush() override { return out_.Flush(); }
  Result<> Finish(const LossLedger& ledger) override;
  void OnInterval(const ThreadInterval& interval) override;
  void OnWakeup(const Sample& waker, std::int32_t woken_tid) override;
  [[nodiscard]] bool ShowsStates() const override { return true; }

  // A slice that begins within the range has then shown whether it is long enough.
  [[nodiscard]] bool Awaits(PerfTime time) const override {
    return time.ns - analysis_.range().to.ns <= min_duration_;
  }

  Thread& ThreadOf(const ThreadInfo& info);
  Thread& ThreadOf(const SampleId& id);
  Track TrackOf(Thread& thread, Track& track, std::string_view name);
  void Mark(const SampleId& id, std::string_view name, const TimelineSink::Extras& extras);
  void SetFrequency(std::int64_t cpu, PerfTime time, std::int64_t khz);
  void AddPayload(const SampleEvent& event);
  void AddTracepoint(const SampleEvent& event, const Tracepoint& tracepoint);
  void AddStack(const SampleEvent& event);
  [[nodiscard]] bool Shows(PerfTime start, PerfTime end) const;

  Analysis& analysis_;
  TimelineSink& out_;
  std::uint64_t min_duration_;
  std::map<std::pair<std::int32_t, std::int32_t>, std::unique_ptr<Thread>> threads_;
  std::map<std::int32_t, Track> processes_;
  std::map<std::int64_t, Track> frequencies_;
  Track recording_;  // For what belongs to no thread.
  std::optional<std::size_t> sampled_event_;
  std::uint64_t last_flow_ = 0;
};

}  // namespace auxreel
