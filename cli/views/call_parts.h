// `latency` and `explain` over several recordings, or over some dates of one. For the main thread.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cli/views/view_arguments.h"

namespace auxreel {

// Gives `write` the calls of all the inputs together, and what -o names. A call that goes on from
// one file into the next is incomplete in both.
Result<> WriteLatencySum(FunctionArguments& arguments,
                         const std::function<Result<>(const Latencies&, ByteSink&)>& write);

// Explains each input as if it were alone, and writes the explanation of the call that took
// longest; without --func, of the one that exceeds its typical call by most.
Result<> ExplainWorstPart(FunctionArguments& arguments);

// Whether a snapshot is explained by what fired. `function` is that of --func.
inline bool GoesByTrigger(const std::optional<Trigger>& trigger, const std::string& function) {
  return trigger && (function.empty() || (function == trigger->function && trigger->start.ns != 0));
}

}  // namespace auxreel
