#pragma once

#include <cstdint>
#include <vector>

// A routine whose every branch is known without tracing it. It has conditional and direct jumps,
// direct and indirect calls, and returns, in an order that follows a pseudo-random sequence.
namespace auxreel {

// Addresses are offsets from the routine's start.
struct KnownBranch {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  bool operator==(const KnownBranch&) const = default;
};

void RunKnownRoutine();

// In this process.
std::uint64_t KnownRoutineAddress();
std::uint64_t KnownRoutineSize();

// The taken branches that begin and end inside the routine.
std::vector<KnownBranch> KnownPath();

}  // namespace auxreel
