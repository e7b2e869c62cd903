#include "proto/perfdata/markers.h"

#include <array>
#include <string_view>

#include "base/byte_cursor.h"
#include "proto/record/own_record.h"
#include "proto/record/record_builder.h"
#include "proto/record/record_type.h"
#include "proto/version.h"

namespace auxreel {
namespace {

constexpr std::uint32_t kEmulated = 1;  // A flag of the start marker.

void AppendOwn(OwnKind kind, Bytes& out, const auto&... fields) {
  Bytes payload;
  AppendValue(payload, fields...);
  AppendOwnRecords(kind, payload, out);
}

// kNone for a loss of records.
TraceError ErrorFor(const Gap& gap) {
  if (gap.error != TraceError::kNone) return gap.error;
  switch (gap.cause) {
    case GapCause::kOverflow:
      return TraceError::kOverflow;
    case GapCause::kAuxFull:
      return TraceError::kLost;
    case GapCause::kNoCode:
      return TraceError::kNoCode;
    case GapCause::kBadTrace:
      return TraceError::kUnknown;
    default:
      return gap.count == 0 && gap.bytes != 0 ? TraceError::kLost : TraceError::kNone;
  }
}

// perf prints these, and its users' scripts look for its own wording.
std::string_view MessageFor(TraceError error) {
  switch (error) {
    case TraceError::kBadPacket:
      return "Bad packet";
    case TraceError::kNoCode:
      return "Failed to get instruction";
    case TraceError::kMismatch:
      return "Trace doesn't match instruction";
    case TraceError::kOverflow:
      return "Overflow packet";
    case TraceError::kLost:
      return "Lost trace data";
    case TraceError::kEndlessLoop:
      return "Never-ending loop";
    case TraceError::kBadEmulatedPtwrite:
      return "Broken emulated ptwrite";
    default:
      return "Unknown error!";
  }
}

void AppendAuxtraceError(const Gap& gap, TraceError error, Bytes& out) {
  constexpr std::uint32_t kInstructionTrace = 1;
  constexpr std::uint32_t kFormatWithTime = 1;
  RecordBuilder record(out, record_type::kAuxtraceError);
  record.Put(kInstructionTrace, static_cast<std::uint32_t>(error), gap.cpu, gap.pid, gap.tid,
             kFormatWithTime, gap.ip, gap.time);
  record.PutText(MessageFor(error));
}

void AppendLost(const EventTable& events, const Gap& gap, Bytes& out) {
  const bool has_id = events.size() > 0 && !events[0].instances.empty();
  const std::uint64_t id = has_id ? events[0].instances.front().id : 0;
  AppendSideband(
      events.size() > 0 ? events[0].attr : Attr(),
      {.body = LostRecord{id, gap.count},
       .id = {.pid = gap.pid, .tid = gap.tid, .time = gap.time, .id = id, .cpu = gap.cpu},
       .cpu_mode = 0},
      out);
}

}  // namespace

void AppendStartMarker(const Session& session, Bytes& out) {
  Bytes payload;
  AppendValue(payload, session.emulated ? kEmulated : 0);
  AppendCString(payload, Version());
  AppendOwnRecords(OwnKind::kStart, payload, out);
}

StartMarker ReadStartMarker(ByteSpan payload) {
  ByteCursor in(payload);
  return {(in.Read<std::uint32_t>() & kEmulated) != 0, std::string(in.TakeCString())};
}

void AppendEndMarker(const LossLedger& totals, Bytes& out) {
  std::array<std::uint64_t, kLossCounts.size()> losses{};
  for (std::size_t i = 0; i < losses.size(); ++i) losses[i] = totals.*kLossCounts[i].member;
  AppendOwn(OwnKind::kEnd, out, totals.samples, totals.lost_records, totals.throttles,
            totals.unreadable_records, totals.trace_bytes, totals.dropped_trace_bytes,
            std::uint64_t{totals.gaps.size()}, totals.gaps, losses);
}

LossLedger ReadEndMarker(ByteSpan payload) {
  ByteCursor in(payload);
  LossLedger totals;
  for (std::uint64_t* total :
       {&totals.samples, &totals.lost_records, &totals.throttles, &totals.unreadable_records,
        &totals.trace_bytes, &totals.dropped_trace_bytes}) {
    *total = in.Read<std::uint64_t>();
  }
  ByteCursor gaps(in.Take(in.Read<std::uint64_t>(), 8));
  for (std::uint64_t& count : totals.gaps) count = gaps.Read<std::uint64_t>();
  for (const auto& [key, member] : kLossCounts) {
    if (in.rest().size() >= 8) totals.*member = in.Read<std::uint64_t>();
  }
  return totals;
}

void AppendGap(const Session& session, const Gap& gap, Bytes& out) {
  AppendOwn(OwnKind::kGap, out, gap.cause, gap.error, std::uint16_t{0}, gap.cpu, gap.pid, gap.tid,
            gap.time, gap.ip, gap.count, gap.bytes);
  if (const TraceError error = ErrorFor(gap); error != TraceError::kNone) {
    AppendAuxtraceError(gap, error, out);
  } else {
    AppendLost(session.events, gap, out);
  }
}

std::optional<Gap> ReadGap(ByteSpan payload) {
  ByteCursor in(payload);
  Gap gap{GapCause{in.Read<std::uint8_t>()}, TraceError{in.Read<std::uint8_t>()}};
  in.Skip(2);
  for (std::int32_t* field : {&gap.cpu, &gap.pid, &gap.tid}) *field = in.Read<std::int32_t>();
  for (std::uint64_t* field : {&gap.time.ns, &gap.ip, &gap.count, &gap.bytes}) {
    *field = in.Read<std::uint64_t>();
  }
  // For a cause from a later release, the record that follows will have to do.
  if (!in.ok() || static_cast<std::size_t>(gap.cause) >= kGapCauseNames.size()) return std::nullopt;
  return gap;
}

std::optional<Gap> ReadAuxtraceError(ByteSpan body, bool swapped) {
  ByteCursor in(body, swapped);
  in.Skip(4);
  const auto code = in.Read<std::uint32_t>();
  const TraceError error =
      code > 0 && code <= UINT8_MAX ? static_cast<TraceError>(code) : TraceError::kUnknown;
  Gap gap{CauseOf(error), error};
  for (std::int32_t* field : {&gap.cpu, &gap.pid, &gap.tid}) *field = in.Read<std::int32_t>();
  const bool has_time = in.Read<std::uint32_t>() > 0;
  gap.ip = in.Read<std::uint64_t>();
  if (has_time) gap.time.ns = in.Read<std::uint64_t>();
  return in.ok() ? std::optional(gap) : std::nullopt;
}

// A marker releases only what came before the previous one.
void AppendEndOfRound(Bytes& out) {
  for (int i = 0; i < 2; ++i) {
    AppendValue(out, perf_event_header{record_type::kFinishedRound, 0, sizeof(perf_event_header)});
  }
}

}  // namespace auxreel
