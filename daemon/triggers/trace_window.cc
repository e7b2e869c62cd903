#include "daemon/triggers/trace_window.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "decoder/pt/packet.h"

namespace auxreel {
namespace {

struct SyncPoint {
  std::size_t offset;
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

// When the thread last left `cpu` before `limit`; `limit` itself if it was on it then.
PerfTime LastSeenOn(std::int32_t cpu, std::int32_t tid, PerfTime limit, const Batch& snapshot) {
  PerfTime came;
  PerfTime left;
  for (const Record record : Records(snapshot.records)) {
    if (record.type() != PERF_RECORD_SWITCH && record.type() != PERF_RECORD_SWITCH_CPU_WIDE &&
        record.type() != PERF_RECORD_ITRACE_START) {
      continue;
    }
    const auto owner = snapshot.session->events.FindOwner(record);
    const auto id =
        owner ? ReadSampleId(snapshot.session->events[*owner].attr, record) : std::nullopt;
    if (!id || id->cpu != cpu || id->tid != tid || id->time >= limit) continue;
    PerfTime& latest = (record.misc() & PERF_RECORD_MISC_SWITCH_OUT) != 0 ? left : came;
    latest = std::max(latest, id->time);
  }
  return came > left ? limit : left;
}

}  // namespace

void TrimTrace(std::vector<AuxChunk>& trace, const Session& session, PerfTime start) {
  for (AuxChunk& chunk : trace) {
    std::size_t cut = 0;
    for (const SyncPoint& point : TimedPsbs(chunk, session)) {
      if (point.time <= start) cut = point.offset;
    }
    chunk.offset += cut;
    chunk.bytes = chunk.bytes.Slice(cut, chunk.bytes.size() - cut);
  }
}

PerfTime TracedSince(const Batch& snapshot) {
  const Trigger& trigger = *snapshot.trigger;
  PerfTime since;
  for (const AuxChunk& chunk : snapshot.trace) {
    if (!std::has_single_bit(chunk.bytes.size())) continue;  // A ring that wrapped comes whole.
    const auto points = TimedPsbs(chunk, *snapshot.session);
    if (points.empty()) continue;
    const PerfTime first = points.front().time;
    if (chunk.cpu >= 0)
      since = std::max(since, LastSeenOn(chunk.cpu, trigger.tid, first, snapshot));
    if (chunk.cpu < 0 && chunk.tid == trigger.tid) since = std::max(since, first);
  }
  return since;
}

}  // namespace auxreel
