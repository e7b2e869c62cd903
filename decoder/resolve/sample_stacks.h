#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "decoder/resolve/unwinder.h"
#include "proto/event/events.h"

namespace auxreel {

// Gives a recorded sample its whole call chain, or marks it as cut. A `--call-graph dwarf` sample
// keeps its record as it was recorded, since perf unwinds for itself. Owned by the thread that
// writes the task table.
class SampleStacks {
 public:
  explicit SampleStacks(const TaskTable& tasks) : unwinder_(tasks) {}

  // The sample may then point into this object.
  void Complete(const Session& session, const Attr& attr, SampleEvent& event);

  // For the user, if stacks were deeper than what was recorded of them.
  [[nodiscard]] std::optional<std::string> Advice() const;

 private:
  void Unwind(const Attr& attr, SampleEvent& event);

  Unwinder unwinder_;
  std::vector<std::uint64_t> chain_;
  std::uint64_t stacks_ = 0;
  std::uint64_t past_the_copy_ = 0;
  std::uint64_t past_the_depth_ = 0;
};

}  // namespace auxreel
