#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <utility>
#include <vector>

#include "base/result.h"
#include "decoder/pipeline/itrace.h"
#include "proto/event/events.h"

namespace auxreel {

// The one way to the sink. It keeps the totals, hides the gaps that the --itrace letters do not ask
// for, and holds the Session as the sink sees it: the recorded events and the synthesized ones.
// Owned by the pipeline's thread.
class EventDispatcher {
 public:
  EventDispatcher(const Itrace& itrace, EventSink& sink, LossLedger& ledger,
                  std::function<bool()> satisfied = {})
      : itrace_(itrace), sink_(sink), ledger_(ledger), satisfied_(std::move(satisfied)) {}

  // Takes over a recorded Session, or what is new in it. Announce() tells the sink.
  void Adopt(const Session& recorded);
  std::size_t AddSynthesized(EventInfo event) { return session_.events.Add(std::move(event)); }
  void Announce() { sink_.OnSession(session_); }

  [[nodiscard]] const Session& session() const { return session_; }
  [[nodiscard]] std::size_t IndexOfRecorded(std::size_t event) const { return indexes_[event]; }

  void OnTrigger(const Trigger& trigger) { sink_.OnTrigger(trigger); }
  void OnSideband(SidebandEvent event);
  void OnRecordedSample(SampleEvent event);
  void OnSample(const SampleEvent& event) {
    if (event.stack_cut) ++ledger_.cut_stacks;
    sink_.OnSample(event);
    Count(1);
  }
  void OnBranches(BranchRun run);
  void OnGap(const Gap& gap);

  // The sink's first error, which also ends all further work.
  Result<> Flush();
  Result<> Finish();

  // The sink has failed, or has all that it wants.
  [[nodiscard]] bool done() const { return !result_ || (satisfied_ && satisfied_()); }

  [[nodiscard]] LossLedger& ledger() { return ledger_; }

 private:
  // A long batch is flushed now and then, so that a closed pipe is noticed. A flush shows in the
  // output, so it comes after an exact count, however the events were cut into runs.
  static constexpr std::uint64_t kSamplesPerFlush = 1 << 20;
  void Count(std::size_t samples) {
    ledger_.samples += samples;
    if (ledger_.samples - flushed_at_ == kSamplesPerFlush) static_cast<void>(Flush());
  }

  // Whether a reader with our Session would take these recorded bytes for what they were.
  [[nodiscard]] bool StillFits(Record sample) const;

  const Itrace& itrace_;
  EventSink& sink_;
  LossLedger& ledger_;
  const std::function<bool()> satisfied_;
  Session session_;
  std::vector<std::size_t> indexes_;
  // Recorded and synthesized events differ in their fields, so a reader can tell their records
  // apart only by PERF_SAMPLE_IDENTIFIER. Where we had to add it, the recorded bytes no longer fit.
  bool keeps_records_ = true;
  std::set<std::size_t> widened_;  // The recorded events whose samples we gave more fields.
  std::uint64_t flushed_at_ = 0;
  Result<> result_;
};

}  // namespace auxreel
