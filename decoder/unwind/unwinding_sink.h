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
class UnwindingSink final : public ForwardingSink {
 public:
  UnwindingSink(const TaskTable& tasks, EventSink& next) : ForwardingSink(next), unwinder_(tasks) {}

  void OnSession(const Session& session) override;
  void OnSample(const SampleEvent& event) override;

  // For the user, if stacks were deeper than what was recorded of them.
  [[nodiscard]] std::optional<std::string> Notice() const;

 private:
  Unwinder unwinder_;
  std::vector<Attr> attrs_;  // By event. Empty if the samples are not of x86.
  std::vector<std::uint64_t> chain_;
  std::uint64_t unwound_ = 0;
  std::uint64_t cut_short_ = 0;
};

}  // namespace auxreel
