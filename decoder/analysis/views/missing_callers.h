// What the code tells of the callers that a cut stack lacks.
// For the thread of the Analysis.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "decoder/resolve/symbolizer.h"

namespace auxreel {

struct MissingCallers {
  std::vector<const Function*> path;  // Outermost first. Empty if the code shows no way.
  bool whole = false;                 // Otherwise more may lie between and after them.
};

// The functions that every chain of direct calls and jumps passes through, from the one called
// `outer` up to the one that holds `address`, which is left out. Both must be in one file.
MissingCallers FindMissingCallers(const TaskTable& tasks, Symbolizer& symbols, std::int32_t pid,
                                  std::string_view outer, std::uint64_t address);

}  // namespace auxreel
