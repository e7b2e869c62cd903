// A row of a flat profile. Plain data.
#pragma once

#include <cstdint>

#include "decoder/analysis/routines.h"

namespace auxreel {

// The costs of a routine, wherever it was called. Recursion counts once in the total.
struct RoutineCost {
  const Routine* routine = nullptr;
  std::uint64_t self = 0;
  std::uint64_t total = 0;
  std::uint64_t count = 0;
};

}  // namespace auxreel
