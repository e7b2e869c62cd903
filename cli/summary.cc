#include "cli/summary.h"

#include <fmt/core.h>

#include "base/units.h"

namespace auxreel {

std::string FormatCount(std::uint64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string Counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", FormatCount(count), noun, count == 1 ? "" : "s");
}

std::string DescribeSummary(const LossLedger& summary, std::optional<std::uint64_t> selected) {
  std::string text;
  if (summary.samples > 0 || summary.trace_bytes == 0) {
    text = (selected ? FormatCount(*selected) + " of " : "") + Counted(summary.samples, "sample");
  }
  if (summary.trace_bytes > 0) {
    text += (text.empty() ? "" : ", ") + FormatSize(summary.trace_bytes) + " of trace";
  }
  if (summary.NothingLost()) return text + "; nothing lost";
  std::string losses;
  static_assert(kLossCounts.size() == 9, "each needs its words here");
  const auto add = [&](std::uint64_t amount, const std::string& part) {
    if (amount > 0) losses += (losses.empty() ? "" : ", ") + part;
  };
  for (std::size_t cause = 0; cause < summary.gaps.size(); ++cause) {
    const std::uint64_t count = summary.gaps[cause];
    add(count, Counted(count, fmt::format("{} gap", kGapCauseNames[cause])));
  }
  add(summary.lost_records, Counted(summary.lost_records, "record") + " lost");
  add(summary.dropped_trace_bytes, FormatSize(summary.dropped_trace_bytes) + " of trace dropped");
  add(summary.dropped_samples, Counted(summary.dropped_samples, "sample") + " dropped");
  add(summary.undecoded_trace_bytes,
      FormatSize(summary.undecoded_trace_bytes) + " of trace not decoded");
  add(summary.partial_aux_records, Counted(summary.partial_aux_records, "partial AUX record"));
  add(summary.cut_stacks, Counted(summary.cut_stacks, "stack") + " cut");
  add(summary.trimmed_samples, Counted(summary.trimmed_samples, "sample") + " trimmed to fit");
  add(summary.unreadable_records, Counted(summary.unreadable_records, "unreadable record"));
  add(summary.throttles, "throttled " + Counted(summary.throttles, "time"));
  return text + "; " + losses;
}

std::string DescribeTriggers(const TriggerStatus& counts) {
  std::string snapshots = Counted(counts.snapshots, "snapshot");
  if (counts.incomplete != 0)
    snapshots += fmt::format(" ({} incomplete)", FormatCount(counts.incomplete));
  std::string text =
      fmt::format("{}: {}, {} suppressed, {} lost", Counted(counts.fired, "trigger"), snapshots,
                  FormatCount(counts.suppressed), FormatCount(counts.failed));
  if (counts.untimed != 0) text += fmt::format("; {} not timed", Counted(counts.untimed, "call"));
  return text;
}

}  // namespace auxreel
