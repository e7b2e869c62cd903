// PT packets and control flow. On any bytes, the fast path must give what the plain walker gives,
// also when its trace comes in two pieces.

#include <sys/mman.h>

#include <algorithm>
#include <iostream>

#include "decoder/pt/packet.h"
#include "tests/decoder/program/fixture.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/traces/counts.h"
#include "tests/traces/decode.h"
#include "tests/traces/random_run.h"

namespace auxreel::test {
namespace {

// The input starts with this, and the trace follows.
struct Choices {
  std::uint8_t program = 0;  // Its upper bits ask for counts, and for fewer jumps.
  std::uint8_t letters = 0;
  std::uint8_t recording = 0;
  std::uint8_t decoding = 0;
  std::uint16_t cut = 0;       // Where the trace is split.
  std::uint16_t patch_at = 0;  // The patch is written over the program here.
  std::array<std::byte, 8> patch{};
};

constexpr std::size_t kPrograms = 8;
constexpr std::uint64_t kCodeStart = 0x400000;
constexpr auto kLetters = std::to_array<std::string_view>(
    {"be", "cre", "bexwpoI", "i97ibe", "i300nsr", "bZe", "ce", "i1000ie", "i7ig8l4e", "bG4L4e",
     "y50ibe", "bqe", "iqqe", "i100tcrAe", "bs5e"});

Quirks WithShortPsbPeriod(Quirks quirks) {
  quirks.psb_bytes = 128;
  return quirks;
}

const Bytes& ProgramOf(const Choices& choices) {
  static std::array<Bytes, kPrograms> programs;
  const std::size_t number = choices.program % kPrograms;
  if (programs[number].empty()) {
    programs[number] =
        MakeRandomRun(number, 0, WithShortPsbPeriod(QuirksOf(number))).code.Assemble();
  }
  return programs[number];
}

// All but the bytes of its one chunk.
const Batch& BatchOf(const Choices& choices) {
  static std::array<Batch, 256> batches;
  Batch& batch = batches[choices.recording];
  if (batch.session) return batch;
  const auto when = [&](int bit, std::uint64_t value) {
    return (choices.recording >> bit & 1) != 0 ? value : 0;
  };
  // Each of these has errata of its own.
  constexpr std::array kCpus{"GenuineIntel,6,85,4", "GenuineIntel,6,61,4", "GenuineIntel,6,92,9",
                             "GenuineIntel,6,143,8"};
  Recording recording({.terms = pt_config::kPowerEvents | when(0, pt_config::kCyc) |
                                when(1, pt_config::kEventTrace) |
                                when(2, pt_config::kNoReturnCompression),
                       .without_terms = when(3, pt_config::kTsc | pt_config::kMtc),
                       .switches = when(4, 1) != 0 ? SwitchSource::kCpuWide : SwitchSource::kNone,
                       .cpu_id = kCpus[choices.recording >> 6],
                       .filter = when(5, 1) != 0 ? "filter 0/0x200@/code" : ""});
  recording.Add(Map(Recording::kPid, kCodeStart, 0x1000, "/code"));
  recording.Add(ItraceStartRecord{Recording::kPid, Recording::kPid}, 2);
  if (when(4, 1) != 0) {
    recording.Add(SwitchRecord{true, false, true, Recording::kPid, Recording::kPid + 1},
                  Recording::kStart + 2000);
  }
  return batch = recording.AddTrace(ByteSpan()).ToBatch();
}

// Everything that was delivered, as bytes: comparing Events would take most of the time.
class Transcript final : public EventSink {
 public:
  void OnBranches(const BranchRun& run) override {
    const std::array thread{run.cpu, run.pid, run.tid};
    if (std::exchange(thread_, thread) != thread) AppendValue(bytes, thread);
    Append(bytes, std::as_bytes(run.branches));
  }
  void OnSample(const SampleEvent& event) override {
    const Sample& sample = event.sample;
    AppendValue(bytes, std::array<std::uint64_t, 8>{event.event, sample.ip, sample.addr,
                                                    sample.time.ns, sample.period, event.flags,
                                                    event.ipc_instructions, event.ipc_cycles});
    AppendValue(bytes, sample.tid);
    Append(bytes, sample.raw);
    Append(bytes, std::as_bytes(sample.callchain));
    Append(bytes, std::as_bytes(sample.branch_stack));
  }
  void OnGap(const Gap& gap) override {
    AppendValue(bytes, std::array{gap.ip, gap.time.ns, static_cast<std::uint64_t>(gap.error)});
  }

  Bytes bytes;

 private:
  std::array<std::int32_t, 3> thread_{};
};

Bytes Transcribe(FileOpener& files, DecodeOptions options, Batch batch, SummedCounts* counts) {
  options.counts = counts;
  ImageStore images(files);
  TaskTable tasks(images);
  Transcript transcript;
  LossLedger ledger;
  Pipeline pipeline(options, images, tasks, transcript, ledger);
  AUXREEL_CHECK(pipeline.Feed(std::move(batch)) && pipeline.Finish());
  return std::move(transcript.bytes);
}

// For whoever has to mend it.
void ShowDifference(ByteSpan code, std::string_view letters,
                    const std::array<std::pair<DecodeOptions, Batch>, 2>& ways) {
  const TempDir root;
  root.Write("code", AsText(code));
  std::vector<std::vector<Event>> events;
  events.reserve(ways.size());
  for (const auto& [options, batch] : ways) {
    events.push_back(Decoding(letters, options, {.symfs = root.path()}).Feed(batch).Finish());
  }
  const auto [plain, fast] = std::ranges::mismatch(events[0], events[1]);
  std::cerr << "--itrace=" << letters << ", event " << plain - events[0].begin() << '\n';
  if (plain != events[0].end()) std::cerr << "walker:    " << *plain << '\n';
  if (fast != events[1].end()) std::cerr << "fast path: " << *fast << '\n';
}

void ListPackets(ByteSpan trace) {
  pt::PacketParser parser{.cyc_may_be_cut = true, .tma_may_be_junk = true};
  for (;;) {
    const pt::Packet packet = parser.Take(trace);
    if (packet.type == pt::PacketType::kIncomplete) return;
    AUXREEL_CHECK(packet.size > 0 && !pt::Describe(packet).empty());
  }
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (std::uint8_t i = 0; i < 32; ++i) {
    const RandomRun run = MakeRandomRun(i % kPrograms, 300, WithShortPsbPeriod(QuirksOf(i % 16)));
    const auto recording = static_cast<std::uint8_t>((i & 1) | (i & 16) | i / 4 % 4 << 6);
    seeds.push_back(
        Packed(Choices{i, i, recording, i, 100, UINT16_MAX}).append(AsText(run.trace.bytes())));
  }
  // Long stretches without a PSB, as the fast path likes them.
  for (std::uint8_t i = 0; i < 8; ++i) {
    const RandomRun run = MakeRandomRun(i % 2, 1500, {.cyc = i % 2 != 0, .psb_bytes = 1200});
    const Choices choices{static_cast<std::uint8_t>(i % 2),
                          static_cast<std::uint8_t>(i * 5 / 8),
                          static_cast<std::uint8_t>(i % 2),
                          0,
                          0,
                          UINT16_MAX};
    seeds.push_back(Packed(choices).append(AsText(run.trace.bytes())));
  }
  for (std::uint8_t i = 0; i < 8; ++i) {
    const auto program = static_cast<std::uint8_t>(2 + i % 2 + i / 2 * 16);
    const RandomRun run = MakeRandomRun(program % kPrograms, 1000, QuirksOf(18U + i % 2));
    const Choices choices{program,
                          static_cast<std::uint8_t>(i / 4),
                          static_cast<std::uint8_t>(i % 2),
                          static_cast<std::uint8_t>((i % 3 == 0 ? 32 : 0) | (i < 6 ? 128 : 0)),
                          0,
                          UINT16_MAX};
    seeds.push_back(Packed(choices).append(AsText(run.trace.bytes())));
  }
  Trace rare;
  rare.Psb(kCodeStart, Recording::kStart).Mode(64, true).Fup(kCodeStart);
  rare.Block(4).Item(0, kCodeStart).Item(2, 1).BlockEnd(true).Fup(kCodeStart);
  rare.Evd(0, 7).Cfe(1, 14, true).Fup(kCodeStart).Tip(kCodeStart).Mode(32).Tip(kCodeStart);
  rare.Raw({0x02, 0x43, 1, 0, 0, 0, 0, 0}).Raw({0x02, 0xc8, 1, 0, 0, 0, 0}).Raw({0x02, 0x83});
  seeds.push_back(Packed(Choices{0, 2, 2, 8, 0, UINT16_MAX}).append(AsText(rare.bytes())));
  return seeds;
}

void Fuzz(ByteSpan input) {
  if (input.size() < sizeof(Choices)) return;
  const auto choices = Load<Choices>(input.data());
  const ByteSpan trace = input.subspan(sizeof choices);
  const auto chosen = [&](int bit) { return (choices.decoding >> bit & 1) != 0; };
  if (chosen(3)) ListPackets(trace);

  Bytes code = ProgramOf(choices);
  if (choices.patch_at + choices.patch.size() <= code.size()) {
    Store(&code[choices.patch_at], choices.patch);
  }
  static FakeFiles files;
  files.Write("/code", AsText(code));

  Batch whole = BatchOf(choices);
  whole.trace[0].bytes = TraceBytes(Bytes(trace.begin(), trace.end()));
  const bool live = chosen(4);
  if (live) whole.trace_until = Recording::TimeOf(2 * Recording::kStart);
  Batch split = whole;
  // In a file, the offsets that PSB events give count the padding of chunks.
  const std::size_t cut = std::min<std::size_t>(choices.cut, trace.size()) & (live ? ~0U : ~7U);
  split.trace.push_back(split.trace[0]);
  split.trace[0].bytes = whole.trace[0].bytes.Slice(0, cut);
  split.trace[1].bytes = whole.trace[0].bytes.Slice(cut, trace.size() - cut);
  split.trace[1].offset = cut;

  const std::string_view letters = kLetters[choices.letters % kLetters.size()];
  DecodeOptions plain{.itrace = ParseItrace(letters).value(),
                      .ipc = chosen(5),
                      .cache_bytes = chosen(1) ? 0 : std::size_t{1} << 20,
                      .resume_early = chosen(2),
                      .bare = chosen(6),
                      .engine = pt::Engine::kWalker};
  if ((choices.program & 32) != 0) {
    plain.function_extent = [](const Mapping& /*mapping*/, std::uint64_t address) {
      return AddressRange{address / 64 * 64, address / 64 * 64 + 64};
    };
    plain.time_marks = chosen(7);
  }
  DecodeOptions fast = plain;
  fast.engine = chosen(0) ? pt::Engine::kPortable : pt::Engine::kFastest;
  // The walker cuts a block at a sampled instruction.
  const bool counts =
      (choices.program & 16) != 0 && !plain.itrace.instructions && !plain.itrace.cycles;
  SummedCounts plain_counts;
  SummedCounts fast_counts;
  const Bytes expected = Transcribe(files, plain, whole, counts ? &plain_counts : nullptr);
  const Bytes actual = Transcribe(files, fast, split, counts ? &fast_counts : nullptr);
  if (actual != expected) ShowDifference(code, letters, {{{plain, whole}, {fast, split}}});
  AUXREEL_CHECK(actual == expected);
  AUXREEL_CHECK(fast_counts.blocks == plain_counts.blocks &&
                fast_counts.edges == plain_counts.edges);
}

}  // namespace auxreel::test
