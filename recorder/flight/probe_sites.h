// Where in a file a condition needs probes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/result.h"
#include "decoder/functions/function_exits.h"
#include "kernel-iface/bpf/trigger_probes.h"
#include "recorder/flight/condition.h"

namespace auxreel {

// Places of one file at which the same is done.
struct ProbeSites {
  TriggerProbes::Site kind;
  std::vector<std::uint64_t> offsets;
};

// The most calls of a function in one file that get a probe after them, as they are seen to call.
inline constexpr std::size_t kMaxCallersInFile = 32;

// For all of `functions`, which are the condition's in the finder's file. In the order in which to
// place them, so that no call is seen without its end.
Result<std::vector<ProbeSites>> FindProbeSites(const Condition& condition,
                                               const std::vector<ElfFunction>& functions,
                                               ExitFinder& finder);

}  // namespace auxreel
