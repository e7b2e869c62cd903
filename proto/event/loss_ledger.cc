#include "proto/event/loss_ledger.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/units.h"

namespace auxreel {

void LossLedger::Count(const Gap& gap) {
  ++gaps[static_cast<std::size_t>(gap.cause)];
  (gap.cause == GapCause::kRingFull ? lost_records : dropped_samples) += gap.count;
  const bool reached_decoder = gap.cause == GapCause::kNoPsb || gap.cause == GapCause::kNoThread;
  (reached_decoder ? undecoded_trace_bytes : dropped_trace_bytes) += gap.bytes;
}

void LossLedger::Count(const Sideband& sideband) {
  if (const auto* throttle = std::get_if<ThrottleRecord>(&sideband.body)) {
    if (throttle->throttled) ++throttles;
  } else if (const auto* aux = std::get_if<AuxRecord>(&sideband.body)) {
    if ((aux->flags & (PERF_AUX_FLAG_PARTIAL | PERF_AUX_FLAG_COLLISION)) != 0) {
      ++partial_aux_records;
    }
  }
}

void LossLedger::RaiseTo(const LossLedger& stored) {
  std::ranges::transform(gaps, stored.gaps, gaps.begin(), std::ranges::max);
  for (const auto& [key, member] : kLossCounts) {
    const bool has_records =
        member == &LossLedger::lost_records || member == &LossLedger::throttles;
    if (!has_records) this->*member = std::max(this->*member, stored.*member);
  }
}

LossLedger LossLedger::Since(const LossLedger& earlier) const {
  LossLedger since{.samples = samples - earlier.samples,
                   .trace_bytes = trace_bytes - earlier.trace_bytes};
  std::ranges::transform(gaps, earlier.gaps, since.gaps.begin(), std::minus());
  for (const auto& [key, member] : kLossCounts) since.*member = this->*member - earlier.*member;
  return since;
}

bool LossLedger::NothingLost() const {
  return gaps == decltype(gaps){} && std::ranges::all_of(kLossCounts, [&](const LossCount& count) {
           return this->*count.member == 0;
         });
}

std::optional<Gap> LossIn(const Sideband& sideband) {
  const SampleId& id = sideband.id;
  Gap gap{
      .cause = GapCause::kRingFull, .time = id.time, .cpu = id.cpu, .pid = id.pid, .tid = id.tid};
  if (const auto* lost = std::get_if<LostRecord>(&sideband.body)) {
    gap.count = lost->count;
  } else if (const auto* samples = std::get_if<LostSamplesRecord>(&sideband.body)) {
    gap.count = samples->count;
  } else if (const auto* aux = std::get_if<AuxRecord>(&sideband.body);
             aux != nullptr && (aux->flags & PERF_AUX_FLAG_TRUNCATED) != 0) {
    gap.cause = GapCause::kAuxFull;
    gap.error = TraceError::kLost;
  } else {
    return std::nullopt;
  }
  return gap;
}

std::string DescribeSummary(const LossLedger& summary, std::optional<std::uint64_t> selected) {
  std::string text;
  if (summary.samples > 0 || summary.trace_bytes == 0) {
    text = (selected ? FormatCount(*selected) + " of " : "") + Counted(summary.samples, "sample");
  }
  if (summary.trace_bytes > 0) {
    text += (text.empty() ? "" : ", ") + FormatSize(summary.trace_bytes) + " of trace";
  }
  if (summary.NothingLost()) {
    return text + (summary.stacks_unchecked
                       ? "; no records lost, and stacks are checked when they are read"
                       : "; nothing lost");
  }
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

}  // namespace auxreel
