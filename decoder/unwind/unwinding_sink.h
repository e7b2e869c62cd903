#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "decoder/unwind/unwinder.h"
#include "proto/event/events.h"

namespace auxreel {

// Passes events on, and adds the user-space callers to the call chains of `--call-graph dwarf`
// samples. Such a sample keeps its record as it was recorded, since perf unwinds for itself.
class UnwindingSink final : public EventSink {
 public:
  UnwindingSink(const TaskTable& tasks, EventSink& next) : unwinder_(tasks), next_(next) {}

  void OnSession(const Session& session) override;
  void OnSample(const SampleEvent& event) override;
  void OnSideband(const SidebandEvent& event) override { next_.OnSideband(event); }
  void OnBranches(const BranchRun& run) override { next_.OnBranches(run); }
  void OnGap(const Gap& gap) override { next_.OnGap(gap); }
  void OnTrigger(const Trigger& trigger) override { next_.OnTrigger(trigger); }
  Result<> Flush() override { return next_.Flush(); }
  Result<> Finish(const Summary& summary) override { return next_.Finish(summary); }

  // For the user, if stacks were deeper than what was recorded of them.
  [[nodiscard]] std::optional<std::string> Notice() const;

 private:
  Unwinder unwinder_;
  EventSink& next_;
  std::vector<Attr> attrs_;  // By event. Empty if the samples are not of x86.
  std::vector<std::uint64_t> chain_;
  std::uint64_t unwound_ = 0;
  std::uint64_t cut_short_ = 0;
};

}  // namespace auxreel
