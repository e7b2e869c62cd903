#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include "proto/event/gap.h"
#include "tests/vm/virtual_pt/control.h"

// The branches that ran in the guest, those that a decoder found, and how the two compare.
namespace auxreel::test {

// Taken branches, and virtual_pt::kHole: in a true path where a full buffer stopped the CPU's
// trace, and in a decoded one for a gap.
using Path = std::vector<virtual_pt::PathEntry>;

// By CPU, or by thread. A trace that is kept for each thread does not know its CPU.
using Paths = std::map<std::int32_t, Path>;
inline constexpr std::int32_t kAnyCpu = -1;

void ResetTruePath();

// What each CPU has traced since the reset, for whichever recording.
Paths TruePaths();

// The same under kAnyCpu, for the per-thread recording of one thread.
Paths TruePathAcrossCpus();

struct DecodedPaths {
  [[nodiscard]] std::size_t GapsOf(GapCause cause) const;

  Paths by_cpu;  // A gap that names no CPU is a hole on each.
  Paths by_thread;
  std::vector<Gap> gaps;
};

// What `auxreel decode` finds in a capture, or in a stream of the `perf` format.
DecodedPaths DecodeByUs(const std::string& file = "perf.data", std::string_view options = "");

// The same by stock `perf script`, which is some twenty times slower.
DecodedPaths DecodeByPerf(const std::string& file = "perf.data", std::string_view options = "");

// Each of these fails where nothing was decoded, and says where the two part.

// Equal, branch for branch.
testing::AssertionResult IsWholePath(const Paths& decoded, const Paths& truth);

// Each decoded branch is on the true path, in order, and a gap stands wherever some are missing.
testing::AssertionResult HasGapAtEveryHole(const Paths& decoded, const Paths& truth);

// The same, but for the start and the end, which may be missing without a gap: as in a snapshot.
testing::AssertionResult IsPieceOfPath(const Paths& decoded, const Paths& truth);

// Where a function of the program `workload` starts. That program is always at the same address.
std::uint64_t WorkloadFunction(std::string_view name);

std::size_t CountBranches(const Paths& paths);
std::size_t CountBranchesTo(std::uint64_t address, const Path& path);
std::size_t CountBranchesTo(std::uint64_t address, const Paths& paths);

// The calls of the workload's step().
inline std::size_t CountSteps(const Paths& paths) {
  return CountBranchesTo(WorkloadFunction("step"), paths);
}

}  // namespace auxreel::test
