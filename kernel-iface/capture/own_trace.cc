#include "kernel-iface/capture/own_trace.h"

#include <intel-pt.h>

#include <memory>
#include <optional>
#include <utility>

#include "kernel-iface/procfs/helpers.h"

namespace auxreel {
namespace {

// A CPU that is not recorded with PT, or whose trace is dropped, has no chunks to use them up.
constexpr std::size_t kMaxSlices = 4096;

struct TimedPsb {
  std::uint64_t offset;
  Tsc tsc;
};

std::vector<TimedPsb> FindPsbs(Bytes& trace, Tsc reference) {
  constexpr std::uint64_t kBitsInPacket = (std::uint64_t{1} << 56) - 1;
  struct pt_config config;
  pt_config_init(&config);
  config.begin = reinterpret_cast<std::uint8_t*>(trace.data());
  config.end = config.begin + trace.size();
  const std::unique_ptr<pt_packet_decoder, void (*)(pt_packet_decoder*)> packets(
      pt_pkt_alloc_decoder(&config), pt_pkt_free_decoder);

  std::vector<TimedPsb> psbs;
  while (pt_pkt_sync_forward(packets.get()) >= 0) {
    std::uint64_t offset = 0;
    pt_pkt_get_sync_offset(packets.get(), &offset);
    for (pt_packet packet;
         pt_pkt_next(packets.get(), &packet, sizeof packet) >= 0 && packet.type != ppt_psbend;) {
      if (packet.type != ppt_tsc) continue;
      psbs.push_back({offset, {(reference.ticks & ~kBitsInPacket) | packet.payload.tsc.tsc}});
      break;
    }
  }
  return psbs;
}

}  // namespace

void OwnTraceCutter::Cut(Batch& batch) {
  FollowSwitches(batch.records);
  std::vector<AuxChunk> kept;
  for (const AuxChunk& chunk : batch.trace) Cut(chunk, kept);
  batch.trace = std::move(kept);
}

// The records of one CPU come in order, and ahead of its trace.
void OwnTraceCutter::FollowSwitches(ByteSpan records) {
  for (const Record record : Records(records)) {
    if (record.type() != PERF_RECORD_SWITCH_CPU_WIDE && record.type() != PERF_RECORD_LOST) continue;
    const SampleId id = ReadSampleId(attr_, record).value_or(SampleId());
    std::deque<TimeSlice>& slices = slices_[id.cpu];
    const bool open = !slices.empty() && slices.back().until == kEndOfTime;
    if (record.type() == PERF_RECORD_LOST) {
      if (open) slices.pop_back();  // Nobody knows when it ended.
    } else if (open) {
      slices.back().until = id.time;
    } else if ((id.pid == pid_ || IsHelper(id.pid)) &&
               (record.misc() & PERF_RECORD_MISC_SWITCH_OUT) == 0) {
      slices.push_back({id.time});
      if (slices.size() > kMaxSlices) slices.pop_front();
    }
  }
}

void OwnTraceCutter::Cut(const AuxChunk& chunk, std::vector<AuxChunk>& kept) {
  std::deque<TimeSlice>& slices = slices_[chunk.cpu];
  Bytes trace = slices.empty() ? Bytes() : chunk.bytes.ReadAll().value_or(Bytes());
  std::uint64_t start = 0;
  const auto keep_until = [&](std::uint64_t end) {
    if (end == start) return;
    AuxChunk& piece = kept.emplace_back(chunk);
    piece.offset += start;
    piece.after_loss |= start != 0;
    piece.bytes = chunk.bytes.Slice(start, end - start);
  };

  const std::vector<TimedPsb> psbs = FindPsbs(trace, chunk.reference);
  const TimedPsb* previous = nullptr;  // The PSB before this one, if it is in the same slice.
  for (const TimedPsb& psb : psbs) {
    const PerfTime time = time_.ToPerfTime(psb.tsc);
    for (; !slices.empty() && slices.front().until <= time; slices.pop_front()) previous = nullptr;
    if (slices.empty() || time <= slices.front().from) continue;
    if (previous) {
      keep_until(previous->offset);
      start = psb.offset;
    }
    previous = &psb;
  }
  keep_until(chunk.bytes.size());
}

}  // namespace auxreel
