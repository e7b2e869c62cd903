// The count of what a recording delivered and lost. Every stage enters its losses here. The closing
// summary and `status` print it; a subscriber's or a rotating file's end marker has its own stretch
// of it, by Since(); a view's coverage adds the stacks that the view itself cut. "Nothing lost" may
// be said only if `gaps` and kLossCounts are all zero.
//
// Plain data, written by the thread that feeds the recording's sink. Other threads get copies.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/event/gap.h"
#include "proto/record/sideband.h"

namespace auxreel {

struct LossLedger {
  std::uint64_t samples = 0;                                // Branches included.
  std::array<std::uint64_t, kGapCauseNames.size()> gaps{};  // Also those that --itrace hid.
  std::uint64_t lost_records = 0;                           // By the kernel: LOST, LOST_SAMPLES.
  std::uint64_t throttles = 0;
  std::uint64_t unreadable_records = 0;  // Of sound size, with an unknown id or a wrong length.
  std::uint64_t trace_bytes = 0;
  std::uint64_t dropped_trace_bytes = 0;    // They never reached the decoder.
  std::uint64_t dropped_samples = 0;        // By our own queues; other records count too.
  std::uint64_t undecoded_trace_bytes = 0;  // The decoder had them, and had to pass them over.
  std::uint64_t partial_aux_records = 0;    // The tracer says that its trace has holes.
  std::uint64_t cut_stacks = 0;             // See SampleEvent::stack_cut.
  std::uint64_t trimmed_samples = 0;        // They lost fields, to fit a record.
  bool stacks_unchecked = false;            // Call chains were copied unread, so more may be cut.

  // The gap, and the records or bytes that it stands for.
  void Count(const Gap& gap);

  // What a record tells of and is no gap: throttling, and holes in trace. See also LossIn().
  void Count(const Sideband& sideband);

  // Some losses leave no record, such as stacks that were cut and gaps that --itrace hid. Raises
  // their counts to those that a file's writer stored in its end marker.
  void RaiseTo(const LossLedger& stored);

  // What has been entered since `earlier` was copied from this ledger.
  [[nodiscard]] LossLedger Since(const LossLedger& earlier) const;

  [[nodiscard]] bool NothingLost() const;
};

// The gap that a LOST, LOST_SAMPLES or truncated AUX record stands for.
std::optional<Gap> LossIn(const Sideband& sideband);

// "1,200 samples, 4 MiB of trace; nothing lost". With `selected`, "7 of 1,200 samples".
std::string DescribeSummary(const LossLedger& summary, std::optional<std::uint64_t> selected = {});

struct LossCount {
  std::string_view key;  // In JSON.
  std::uint64_t LossLedger::* member;
};

// Every count of loss but `gaps`, for those who store or print them all. It only grows at its end.
inline constexpr auto kLossCounts = std::to_array<LossCount>({
    {"lost_records", &LossLedger::lost_records},
    {"throttles", &LossLedger::throttles},
    {"unreadable_records", &LossLedger::unreadable_records},
    {"dropped_trace_bytes", &LossLedger::dropped_trace_bytes},
    {"dropped_samples", &LossLedger::dropped_samples},
    {"undecoded_trace_bytes", &LossLedger::undecoded_trace_bytes},
    {"partial_aux_records", &LossLedger::partial_aux_records},
    {"cut_stacks", &LossLedger::cut_stacks},
    {"trimmed_samples", &LossLedger::trimmed_samples},
});

}  // namespace auxreel
