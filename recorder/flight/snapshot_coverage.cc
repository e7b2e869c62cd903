#include "recorder/flight/snapshot_coverage.h"

#include <algorithm>

#include "base/units.h"
#include "recorder/flight/trace_window.h"

namespace auxreel {
namespace {

std::string Length(std::uint64_t ns) { return FormatDuration(std::chrono::nanoseconds(ns)); }

}  // namespace

SnapshotCoverage SnapshotCoverage::Of(const Batch& snapshot, PerfTime start,
                                      PerfTime records_since) {
  const Trigger& trigger = *snapshot.trigger;
  const bool lasted = trigger.start != PerfTime();
  const auto traced = snapshot.snapshot ? TracedSince(snapshot, start) : PerfTime();
  const PerfTime since = std::max(records_since, traced.value_or(PerfTime()));
  const PerfTime held_since = std::min(since, trigger.time);

  SnapshotCoverage coverage{.lacks_trigger = since > trigger.time,
                            .reach_unknown = !traced && lasted};
  if (since > start) coverage.reach = std::chrono::nanoseconds(trigger.time.ns - held_since.ns);
  if (lasted && held_since > trigger.start) coverage.missing_ns = held_since.ns - trigger.start.ns;
  for (const Gap& gap : snapshot.gaps) coverage.gaps += gap.time >= start ? 1 : 0;
  for (const Record record : Records(snapshot.records)) {
    coverage.gaps += record.type() == PERF_RECORD_LOST ? 1 : 0;
  }
  return coverage;
}

void SnapshotCoverage::MarkIn(Batch& snapshot) const {
  Trigger& trigger = *snapshot.trigger;
  trigger.missing_ns = std::max(trigger.missing_ns, missing_ns);
  if (!lacks_trigger) return;
  snapshot.gaps.push_back({.cause = GapCause::kOverload,
                           .error = snapshot.snapshot ? TraceError::kLost : TraceError::kNone,
                           .time = trigger.time,
                           .pid = trigger.pid,
                           .tid = trigger.tid});
}

bool SnapshotCoverage::incomplete() const {
  return missing_ns != 0 || lacks_trigger || reach_unknown || gaps != 0;
}

std::string SnapshotCoverage::Describe(const Trigger& trigger) const {
  std::string text = trigger.when;
  if (trigger.tid > 0) text += fmt::format(", thread {}", trigger.tid);
  if (trigger.start != PerfTime()) text += ", for " + Length(trigger.time.ns - trigger.start.ns);
  text += "; frozen after " + Length(trigger.freeze_ns);
  if (trigger.suppressed != 0) text += fmt::format("; {} suppressed before it", trigger.suppressed);
  if (lacks_trigger) {
    text += "; what fired is missing: it was not recorded, or has been overwritten";
  } else if (missing_ns != 0) {
    text += fmt::format("; the ring did not reach back to the start: {} is missing",
                        Length(missing_ns));
  } else if (reach_unknown) {
    text += "; the ring has wrapped and the trace has no times, so the start may be missing";
  } else if (reach) {
    text += "; it reaches back " + FormatDuration(*reach);
  }
  if (gaps != 0)
    text += fmt::format("; some of it is missing, in {} gap{}", gaps, gaps == 1 ? "" : "s");
  return text;
}

}  // namespace auxreel
