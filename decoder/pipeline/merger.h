#pragma once

#include <cstdint>
#include <queue>
#include <utility>
#include <vector>

#include "base/result.h"
#include "decoder/pipeline/count_collector.h"
#include "decoder/pipeline/event_dispatcher.h"
#include "decoder/pipeline/synthesizer.h"
#include "decoder/pipeline/trace_stream.h"

namespace auxreel {

// Restores time order across streams, moving runs of events, and decoding only as it needs them.
// Equal times go by stream number. Owned by the pipeline's thread.
class Merger {
 public:
  // One stream, and the events of it that are decoded and not yet delivered.
  struct Lane : Synthesizer::Lane {
    Lane(std::uint32_t lane_number, SharedStreamState& shared, const CpuTimeline* timeline)
        : number(lane_number), stream(shared, timeline) {}

    std::uint32_t number;
    TraceStream stream;
    pt::Decoded decoded;
    std::size_t next_branch = 0;
    std::size_t next_note = 0;
    PerfTime latest;  // Of the events that were delivered.
    bool active = false;
    CountCollector::Lane counting;
  };

  Merger(SharedStreamState& shared, Synthesizer& synthesizer, EventDispatcher& dispatcher,
         CountCollector* counts, bool reports_breaks)
      : shared_(shared),
        synthesizer_(synthesizer),
        dispatcher_(dispatcher),
        counts_(counts),
        reports_breaks_(reports_breaks) {}

  // The lane has new bytes.
  void Activate(Lane& lane);

  // Looks again at the lanes that have new bytes or whose records may have come.
  Result<> Resume();

  // Delivers the events before `time`. False if some of them have to wait for records.
  Result<bool> DeliverBefore(PerfTime time);

  // For trace without times: all that the lane has, now.
  Result<> Drain(Lane& lane);

  [[nodiscard]] std::uint64_t turns() const { return turn_count_; }

 private:
  using Turn = std::pair<PerfTime, Lane*>;
  struct Later {
    bool operator()(const Turn& a, const Turn& b) const {
      return std::pair(a.first, a.second->number) > std::pair(b.first, b.second->number);
    }
  };

  // Delivers up to `limit`, then files the lane under the time of its next event.
  Result<> Run(Lane& lane, PerfTime limit);
  std::optional<PerfTime> DeliverDecoded(Lane& lane, PerfTime limit);
  void OnNote(Lane& lane, const pt::Decoded::Note& note);
  void OnStep(Lane& lane, const pt::Step& step);
  void OnSkip(const Lane& lane, const pt::Skip& skip);
  void OnBreak(Lane& lane);

  // Before this time, no lane that waits for records has an event.
  [[nodiscard]] PerfTime WaitingFrom() const;

  SharedStreamState& shared_;
  Synthesizer& synthesizer_;
  EventDispatcher& dispatcher_;
  CountCollector* const counts_;  // If the Config counts.
  const bool reports_breaks_;
  std::priority_queue<Turn, std::vector<Turn>, Later> turns_;
  std::vector<Lane*> woken_;

  // A file lists all its trace at once, so nearly every thread's lane waits here for its time.
  std::priority_queue<Turn, std::vector<Turn>, Later> waiting_;
  std::size_t active_ = 0;
  std::uint64_t turn_count_ = 0;
};

}  // namespace auxreel
