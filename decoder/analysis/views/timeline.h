#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "decoder/analysis/analysis.h"
#include "decoder/output/views/perfetto_writer.h"

namespace auxreel {

// The Perfetto export: for each thread its calls, its scheduler states and its other events, and
// for each CPU its frequency. It is written as the events come.
class Timeline final : public View {
 public:
  Timeline(const TaskTable& tasks, Symbolizer& symbols, ViewOptions options,
           std::chrono::nanoseconds min_duration, ByteSink& sink);
  ~Timeline() override;

  void OnGap(const Gap& gap) override;
  Result<> Flush() override;
  Result<> Finish(const LossLedger& summary) override;

 private:
  using Track = PerfettoWriter::Track;
  class Slices;
  struct Thread;

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;
  void OnOtherSample(const SampleEvent& event) override;
  void OnInterval(const ThreadInterval& interval) override;
  void OnWakeup(const Sample& waker, std::int32_t woken_tid) override;
  [[nodiscard]] bool ShowsStates() const override { return true; }

  Thread& ThreadOf(const ThreadInfo& info);
  Thread& ThreadOf(const SampleId& id);
  Track TrackOf(Thread& thread, Track& track, std::string_view name);
  void Mark(const SampleId& id, std::string_view name, const PerfettoWriter::Extras& extras);
  void SetFrequency(std::int64_t cpu, PerfTime time, std::int64_t khz);
  void AddPayload(const SampleEvent& event);
  void AddTracepoint(const SampleEvent& event, const Tracepoint& tracepoint);
  void AddStack(const SampleEvent& event);
  [[nodiscard]] bool Shows(PerfTime start, PerfTime end) const;

  PerfettoWriter out_;
  std::uint64_t min_duration_;
  std::map<std::pair<std::int32_t, std::int32_t>, std::unique_ptr<Thread>> threads_;
  std::map<std::int32_t, Track> processes_;
  std::map<std::int64_t, Track> frequencies_;
  Track recording_;  // For what belongs to no thread.
  std::optional<std::size_t> sampled_event_;
  std::uint64_t last_flow_ = 0;
};

}  // namespace auxreel
