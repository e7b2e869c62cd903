// What got dearer or cheaper between two profiles. Any thread may call these.
#pragma once

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "decoder/analysis/views/profiler.h"
#include "decoder/profile/routine_store.h"

namespace auxreel {

// One of the two things that are compared.
struct DiffSide {
  Profile profile;
  Coverage coverage;
};

// A cost before and after: as a total, or for each second.
struct CostChange {
  double before = 0;
  double after = 0;

  // Three standard deviations of the difference, if only chance made it. Zero for a trace.
  double noise = 0;

  [[nodiscard]] double difference() const { return after - before; }
  [[nodiscard]] bool within_noise() const { return noise > 0 && std::abs(difference()) <= noise; }
};

struct Diff {
  struct Row {
    const Routine* routine = nullptr;
    CostChange own;
  };

  std::string event;
  CostUnit unit = CostUnit::kEvents;
  bool sampled = false;
  bool rates = false;
  CostChange total;
  std::vector<Row> functions;  // The largest change first.
};

// The call paths of both sides in one tree, whatever their threads. A node's own weight is the
// greater of its two.
struct DiffTree {
  Profile shape;
  std::vector<CostChange> totals;  // For each of its nodes.
};

// Refuses two profiles that do not measure the same.
Result<> CheckComparable(const DiffSide& before, const DiffSide& after);

// The results point into `routines`. With `rates`, both sides must have recorded some time.
Diff CompareFunctions(const DiffSide& before, const DiffSide& after, bool rates,
                      RoutineStore& routines);
DiffTree ComparePaths(const DiffSide& before, const DiffSide& after, bool rates,
                      RoutineStore& routines);

// Without what a compiler adds to a copy of a function, which differs from build to build.
std::string_view SourceName(std::string_view name);

// `symbols`, and the patterns that match such copies of them.
std::vector<std::string> WithCopies(const std::vector<std::string>& symbols);

}  // namespace auxreel
