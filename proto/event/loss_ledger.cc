#include "proto/event/loss_ledger.h"

#include <algorithm>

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

}  // namespace auxreel
