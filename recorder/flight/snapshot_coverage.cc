#include "recorder/flight/snapshot_coverage.h"

#include <algorithm>

#include "base/units.h"
#include "decoder/pt/packet.h"

namespace auxreel {
namespace {

std::string Length(std::uint64_t ns) { return FormatDuration(std::chrono::nanoseconds(ns)); }

struct SyncPoint {
  std::size_t offset = 0;
  PerfTime time;
};

std::vector<SyncPoint> TimedPsbs(const AuxChunk& chunk, const Session& session) {
  constexpr std::uint64_t kBitsInPacket = (std::uint64_t{1} << 56) - 1;
  std::vector<SyncPoint> points;
  if (!session.pt || !session.pt->time) return points;
  const Bytes bytes = chunk.bytes.ReadAll().value_or(Bytes());
  ByteSpan rest = bytes;
  while (const auto psb = pt::FindPsb(rest)) {
    const std::size_t offset = bytes.size() - rest.size() + *psb;
    rest = rest.subspan(*psb + pt::kPsbSize);
    pt::PacketParser parser;
    pt::Packet packet;
    do {
      packet = parser.Take(rest);
    } while (packet.type != pt::PacketType::kTsc && packet.type != pt::PacketType::kPsbEnd &&
             packet.type != pt::PacketType::kIncomplete);
    if (packet.type != pt::PacketType::kTsc) continue;
    const Tsc tsc{(chunk.reference.ticks & ~kBitsInPacket) | packet.payload};
    points.push_back({offset, session.pt->time->ToPerfTime(tsc)});
  }
  return points;
}

// From when on the chunk holds all that its ring was given.
std::optional<PerfTime> WholeSince(const AuxChunk* chunk, const Session& session) {
  if (chunk == nullptr) return kEndOfTime;
  if (!chunk->after_loss) return PerfTime();
  const auto points = TimedPsbs(*chunk, session);
  if (!points.empty()) return points.front().time;
  // Without a PSB, none of it can be decoded.
  const bool has_psb = pt::FindPsb(chunk->bytes.ReadAll().value_or(Bytes())).has_value();
  return has_psb ? std::nullopt : std::optional(kEndOfTime);
}

struct Turn {
  std::int32_t cpu;
  PerfTime from;
  PerfTime until = kEndOfTime;
};

// When the thread was on which CPU, in the order of time.
std::vector<Turn> TurnsOf(std::int32_t tid, const Batch& snapshot) {
  std::vector<Turn> turns;
  for (const Record record : Records(snapshot.records)) {
    const auto id = IsSwitch(record) ? snapshot.session->events.SampleIdOf(record) : std::nullopt;
    if (!id || id->tid != tid) continue;
    if (!turns.empty()) turns.back().until = std::min(turns.back().until, id->time);
    if ((record.misc() & PERF_RECORD_MISC_SWITCH_OUT) == 0) turns.push_back({id->cpu, id->time});
  }
  return turns;
}

}  // namespace

std::map<std::int32_t, PerfTime> TrimTrace(std::vector<AuxChunk>& trace, const Session& session,
                                           PerfTime start) {
  std::map<std::int32_t, PerfTime> starts;
  for (AuxChunk& chunk : trace) {
    const auto points = TimedPsbs(chunk, session);
    SyncPoint first = points.empty() ? SyncPoint{} : points.front();
    for (const SyncPoint& point : points) {
      if (point.time <= start) first = point;
    }
    chunk.offset += first.offset;
    chunk.bytes = chunk.bytes.Slice(first.offset, chunk.bytes.size() - first.offset);
    PerfTime& earliest = starts.try_emplace(chunk.cpu, kEndOfTime).first->second;
    earliest = std::min(earliest, first.time);
  }
  return starts;
}

std::optional<PerfTime> TracedSince(const Batch& snapshot, PerfTime start) {
  // The trigger's time was converted from another clock.
  constexpr std::uint64_t kSlackNs = 200'000;
  const Trigger& trigger = *snapshot.trigger;
  const Session& session = *snapshot.session;
  if (trigger.tid <= 0) return PerfTime();
  const auto whole_since = [&](auto AuxChunk::* field, std::int32_t value) {
    const auto chunk = std::ranges::find(snapshot.trace, value, field);
    return WholeSince(chunk != snapshot.trace.end() ? &*chunk : nullptr, session);
  };
  const bool was_running = !trigger.function.empty();
  if (!session.pt->per_cpu) {
    const auto since = whole_since(&AuxChunk::tid, trigger.tid);
    return since == kEndOfTime && !was_running ? PerfTime() : since;
  }

  PerfTime since;
  bool seen_running = false;
  std::map<std::int32_t, std::optional<PerfTime>> rings;
  for (const Turn& turn : TurnsOf(trigger.tid, snapshot)) {
    seen_running |=
        turn.from.ns <= trigger.time.ns + kSlackNs && turn.until.ns >= trigger.time.ns - kSlackNs;
    if (turn.until < start || turn.from > trigger.time) continue;
    if (!rings.contains(turn.cpu)) rings[turn.cpu] = whole_since(&AuxChunk::cpu, turn.cpu);
    const std::optional<PerfTime> whole = rings[turn.cpu];
    if (!whole) return std::nullopt;
    if (turn.from < *whole) since = std::max(since, std::min(turn.until, *whole));
  }
  return was_running && !seen_running ? kEndOfTime : since;
}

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
