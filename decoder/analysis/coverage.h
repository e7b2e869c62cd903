// What every view says of itself: how much it covers, and what was lost. Plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/wall_time.h"
#include "decoder/analysis/call_tracker.h"
#include "proto/event/events.h"

namespace auxreel {

// What a cost counts.
enum class CostUnit { kNanoseconds, kInstructions, kEvents };

struct Coverage {
  PerfTime first;  // The times of the recording's first and last events.
  PerfTime last;
  bool emulated = false;
  bool snapshot = false;
  std::uint64_t samples = 0;  // Other than branches.
  TraceCoverage trace;
  LossLedger losses;        // The Reader's, with the stacks that were cut in following the trace.
  bool tree_limit = false;  // See CallTree::hit_limit().
  std::vector<std::string> notes;  // What else the view cannot tell, in sentences without names.

  // Of a profile, and of several files together.
  std::optional<DateSpan> dates;
  std::uint64_t recorded = 0;     // The lengths of the parts, added up.
  std::vector<DateSpan> missing;  // The times that were asked for, and that no part covers.

  void SetDates(const DateSpan& span) {
    dates = span;
    recorded = static_cast<std::uint64_t>(span.length().count());
  }

  // Of times in call stacks from trace.
  [[nodiscard]] CostUnit unit() const {
    return trace.counts_instructions() ? CostUnit::kInstructions : CostUnit::kNanoseconds;
  }

  // Since the first event, as --from and --to count.
  [[nodiscard]] std::uint64_t Offset(PerfTime time) const {
    return time > first ? time.ns - first.ns : 0;
  }

  // Fails if the recording has trace, of which no branch reached the view.
  [[nodiscard]] Result<> CheckDecoded() const {
    if (trace.branches > 0 || losses.trace_bytes == 0) return {};
    return Fail(
        "no branch of the recording's trace is decoded and selected.\n"
        "Check --itrace and the selection; 'auxreel decode --itrace=e' lists what cannot be "
        "decoded.");
  }
};

}  // namespace auxreel
