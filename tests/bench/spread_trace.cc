// spread_trace IN OUT CPUS THREADS: constructs a busy host's recording from an emulated one of a
// single thread. The trace is cut at PSBs into time slices. Each CPU gets an equal run of them,
// moved in time so that all CPUs work at once, and gives them to its share of the threads in turn.

#include <intel-pt.h>

#include <cstdio>
#include <memory>

#include "base/text.h"
#include "kernel-iface/emulator/machine.h"
#include "kernel-iface/emulator/packet_encoder.h"
#include "proto/perfdata/replay.h"
#include "proto/perfdata/writer.h"
#include "tests/oracle/libipt.h"

namespace auxreel::test {
namespace {

using emulator::kEventId;
using emulator::TimeOf;

constexpr std::int32_t kPid = 1000;
constexpr std::uint64_t kCrystalTicksPerMtc = 8;
constexpr std::uint64_t kMtcTicks = kCrystalTicksPerMtc * emulator::kTicksPerCrystalTick;
constexpr std::uint64_t kSwitchMtcs = 4;  // Between two slices.

// From a PSB to the next.
struct Slice {
  std::vector<pt_packet> packets;
  std::uint64_t first_ip = 0;
  std::uint64_t first_tick = 0;
};

// Leaves out the first, which has no address.
std::vector<Slice> Cut(Bytes& trace) {
  struct pt_config config;
  pt_config_init(&config);
  config.begin = reinterpret_cast<std::uint8_t*>(trace.data());
  config.end = config.begin + trace.size();
  const std::unique_ptr<pt_packet_decoder, decltype(&pt_pkt_free_decoder)> decoder(
      pt_pkt_alloc_decoder(&config), pt_pkt_free_decoder);
  pt_pkt_sync_forward(decoder.get());
  pt_pkt_sync_forward(decoder.get());
  std::vector<Slice> slices;
  for (pt_packet packet; pt_pkt_next(decoder.get(), &packet, sizeof packet) > 0;) {
    if (packet.type == ppt_psb) slices.emplace_back();
    Slice& slice = slices.back();
    if (packet.type == ppt_tsc && slice.first_tick == 0) slice.first_tick = packet.payload.tsc.tsc;
    if (packet.type == ppt_fup && slice.first_ip == 0) {
      slice.first_ip = packet.payload.ip.ip;
    } else if (packet.type != ppt_pad) {
      slice.packets.push_back(packet);
    }
  }
  return slices;
}

// Tracing begins after the slice's PSB+, and is interrupted at `end_ip`. `shift` counts MTC
// periods.
void AppendSlice(const Slice& slice, std::uint64_t end_ip, std::uint64_t shift, Bytes& out) {
  emulator::PacketEncoder encoder;
  for (pt_packet packet : slice.packets) {
    auto& payload = packet.payload;
    if (packet.type == ppt_tsc) payload.tsc.tsc += shift * kMtcTicks;
    if (packet.type == ppt_tma) {
      payload.tma.ctc += static_cast<std::uint16_t>(shift * kCrystalTicksPerMtc);
    }
    if (packet.type == ppt_mtc) payload.mtc.ctc += static_cast<std::uint8_t>(shift);
    Append(out, encoder.Encode(packet));
    if (packet.type == ppt_psbend) Append(out, encoder.Address(ppt_tip_pge, slice.first_ip));
  }
  encoder.ForgetLastIp();
  Append(out, encoder.Address(ppt_fup, end_ip));
  Append(out, encoder.Disable());
}

std::shared_ptr<Session> PerCpuSession(const Session& original, std::int32_t cpus) {
  auto session = std::make_shared<Session>(original);
  EventInfo event{original.events[0].attr, original.events[0].name};
  event.attr.sample_type |= PERF_SAMPLE_CPU;
  event.attr.context_switch = 1;
  for (std::int32_t cpu = 0; cpu < cpus; ++cpu) {
    event.instances.push_back({kEventId + static_cast<unsigned>(cpu), cpu, cpu});
  }
  session->events = {};
  session->events.Add(event);
  session->pt->per_cpu = true;
  session->pt->switches = SwitchSource::kPerTask;
  session->cpus_available = session->cpus_online = static_cast<unsigned>(cpus);
  return session;
}

Result<> Spread(const char* in, const char* out, std::int32_t cpus, std::int32_t threads) {
  AUXREEL_ASSIGN(const auto file, ReplaySource::Open(in));
  AUXREEL_ASSIGN(ThreadTraces traces, ReadThreadTraces(*file));
  const std::vector<Slice> slices = Cut(traces.threads.front().bytes);
  Batch batch{.session = PerCpuSession(*traces.session, cpus)};
  const auto record = [&](const SidebandBody& body, std::int32_t tid, std::uint64_t tick,
                          std::int32_t cpu) {
    const SampleId id{kPid, tid, TimeOf(tick), kEventId + static_cast<unsigned>(cpu), 0, cpu};
    AppendSideband(batch.session->events[0].attr, {body, id}, batch.records);
  };

  const std::uint64_t start = emulator::kFirstTick;
  record(CommRecord{kPid, kPid, "spread", true}, kPid, start, 0);
  for (auto [map, path] : *traces.threads.front().maps) {
    map.pid = map.tid = kPid;
    map.path = path;
    record(map, kPid, start, 0);
  }
  for (std::int32_t tid = kPid + 1; tid < kPid + threads; ++tid) {
    record(ForkRecord{{kPid, kPid, tid, kPid, TimeOf(start)}}, kPid, start, 0);
  }

  const auto share = [&](std::int32_t cpu) {
    return (slices.size() - 1) * static_cast<unsigned>(cpu) / static_cast<unsigned>(cpus);
  };
  for (std::int32_t cpu = 0; cpu < cpus; ++cpu) {
    Bytes trace;
    std::int32_t thread = cpu;
    std::uint64_t shift = start / kMtcTicks - slices[share(cpu)].first_tick / kMtcTicks;
    for (std::size_t index = share(cpu); index < share(cpu + 1); ++index) {
      shift += kSwitchMtcs;
      const Slice& next = slices[index + 1];
      const std::int32_t tid = kPid + thread;
      const std::uint64_t begin = slices[index].first_tick + (shift - 1) * kMtcTicks;
      record(SwitchRecord{}, tid, begin, cpu);
      record(ItraceStartRecord{kPid, tid}, tid, begin, cpu);
      AppendSlice(slices[index], next.first_ip, shift, trace);
      record(SwitchRecord{.out = true}, tid, next.first_tick + (shift + 2) * kMtcTicks, cpu);
      thread = thread + cpus < threads ? thread + cpus : cpu;
    }
    batch.trace.push_back({.stream = static_cast<unsigned>(cpu),
                           .cpu = cpu,
                           .reference = Tsc{start},
                           .bytes = TraceBytes(std::move(trace))});
  }
  AUXREEL_ASSIGN(const auto writer, PerfDataWriter::Create(out));
  AUXREEL_TRY(writer->WriteBatch(batch));
  return writer->Finish({});
}

}  // namespace
}  // namespace auxreel::test

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const auto number = [&](int index) {
    return static_cast<std::int32_t>(auxreel::ParseUnsigned(argv[index]).value());
  };
  const auto done = auxreel::test::Spread(argv[1], argv[2], number(3), number(4));
  if (!done) fmt::print(stderr, "{}\n", done.error().message);
  return done ? 0 : 1;
}
