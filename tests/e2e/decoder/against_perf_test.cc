#include <filesystem>

#include <gmock/gmock.h>

#include "decoder/pt/packet.h"
#include "tests/e2e/decoder/compare.h"
#include "tests/support/kcore.h"
#include "tests/traces/random_run.h"
#include "tests/traces/recording.h"

namespace auxreel::test {
namespace {

constexpr std::uint64_t kStart = Recording::kStart;
constexpr std::int32_t kPid = Recording::kPid;

class RandomTraceAndPerf : public testing::TestWithParam<unsigned> {};

TEST_P(RandomTraceAndPerf, AgreeOnEveryLetter) {
  const unsigned seed = GetParam();
  const Quirks quirks{
      .cyc = (seed & 1) != 0, .markers = (seed & 2) != 0, .overflows = (seed & 2) != 0};
  const RandomRun run = MakeRandomRun(seed, 6000, quirks);
  Recording recording({.terms = pt_config::kPowerEvents | (quirks.cyc ? pt_config::kCyc : 0)});
  const std::string file = recording.Map(run.code).AddTrace(run.trace).WriteFile();

  for (const char* letters : {"be", "ce", "r", "bs100", "bq", "be-o"})
    ExpectSameSamples(file, {letters});
  for (const char* letters : {"i0", "i7i", "i100t", "i1us", "i5ig", "i5ig3", "i1iq", "i1iqq"}) {
    ExpectSameSamples(file, {letters, "tid,time,event,period,ip,sym"});
  }
  ExpectSameSamples(file, {"i9il5", "tid,time,ip,brstack"});
  ExpectSameSamples(file, {"bZ", "tid,event,ip,addr"});
  ExpectSameSamples(file, {"pwx", "tid,time,event,ip,synth"});
  ExpectSameFlags(file, "b");
  ExpectSameFlags(file, "b", /*ipc=*/true);
  ExpectSameFlags(file, "bA", /*ipc=*/true);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomTraceAndPerf, testing::Range(0U, 4U));

TEST(AgainstPerf, DeferredTipsAndLongTnt) {
  const RandomRun run = MakeRandomRun(7, 6000, {.long_tnt_and_deferred_tips = true});
  Recording recording;
  ExpectSameSamples(recording.Map(run.code).AddTrace(run.trace).WriteFile(), {"be"});
}

TEST(AgainstPerf, ReadsAConversionOfRecordsThatHadNoIdentifier) {
  const RandomRun run = MakeRandomRun(7, 200, {});
  const auto converted = [&](std::uint64_t id_field) {
    Recording recording({.id_field = id_field});
    return Output(fmt::format(
        "auxreel decode {} --itrace=bi7i --format perf | perf script -i - -F comm,time,event,ip",
        recording.Map(run.code).AddTrace(run.trace).WriteFile()));
  };
  const auto expected = converted(PERF_SAMPLE_IDENTIFIER);
  ASSERT_THAT(expected, testing::Contains(testing::ContainsRegex("program .* instructions")));
  EXPECT_EQ(converted(PERF_SAMPLE_ID), expected);
  EXPECT_EQ(converted(0), expected);
}

TEST(AgainstPerf, ReadsAConversionOfSamplesFromEventsThatShouldHaveNone) {
  Attr dummy;
  dummy.type = PERF_TYPE_SOFTWARE;
  dummy.config = PERF_COUNT_SW_DUMMY;
  Recording recording;
  recording.AddSample(0, {.ip = 0x1234}, Recording::kStart);
  recording.AddSample(recording.AddEvent(dummy, "dummy"), {.ip = 0x5678}, Recording::kStart + 2);

  // Only perf's raw dump shows the address in a sample of the trace's own PMU.
  EXPECT_THAT(Output(fmt::format("auxreel decode {} --itrace=b --format perf | "
                                 "perf script -i - -D | grep PERF_RECORD_SAMPLE",
                                 recording.WriteFile())),
              testing::ElementsAre(testing::HasSubstr("100/100: 0x1234 period: 1 addr: 0"),
                                   testing::HasSubstr("100/100: 0x5678 period: 0 addr: 0")));
}

TEST(AgainstPerf, EmulatedProgram) {
  const TempDir dir;
  const std::string file = dir / "perf.data";
  Output(fmt::format("auxreel capture --emulate -e intel_pt/cyc/u -o {} -- /bin/true", file));
  for (const char* letters : {"be", "cr"})
    ExpectSameSamples(file, {letters, "tid,time,event,ip,addr", 1000});
  for (const char* letters : {"i100ig", "i2us", "iq"})
    ExpectSameSamples(file, {letters, "tid,time,event,period,ip,sym", 10});
  ExpectSameSamples(file, {"p", "tid,time,event,ip,synth"});
  ExpectSameSamples(file, {"i1000il", "tid,time,ip,brstack"});
  ExpectSameFlags(file, "b", /*ipc=*/true);
}

TEST(AgainstPerf, RecordedSamplesGetCallChainsAndBranchStacks) {
  const RandomRun run = MakeRandomRun(1, 3000, {});
  Recording recording;
  Attr clock;
  clock.type = PERF_TYPE_SOFTWARE;
  clock.sample_period = 1;
  const std::size_t event = recording.AddEvent(clock, "cpu-clock");
  for (std::uint64_t tsc = kStart + 1000; tsc < kStart + 40'000; tsc += 1234) {
    Sample sample;
    sample.ip = run.code.address();
    recording.AddSample(event, sample, tsc);
  }
  const std::string file = recording.Map(run.code).AddTrace(run.trace).WriteFile();
  ExpectSameSamples(file, {"G", "tid,time,ip,sym", 30});
  ExpectSameSamples(file, {"L8", "tid,time,ip,brstack", 30});
}

TEST(AgainstPerf, PebsThroughTheTrace) {
  Program code(0x1000);
  code.Nop(4).Syscall();
  Trace trace;
  trace.Psb(0x1000, kStart).Block(1);
  for (unsigned id = 0; id < 18; ++id) trace.Item(id, id == 2 ? 0x4200'0001 : 0x100 + id);
  trace.Block(4).Item(0, 0x1001).Item(1, 1).Item(2, kStart + 50);
  trace.Block(5).Item(0, 0xdada).Item(2, 77).Item(3, 0x2'0000'0009);
  trace.Block(8)
      .Item(0, 0xa1)
      .Item(1, 0xb1)
      .Item(2, 1ULL << 63 | 5)
      .Item(3, 0xa2)
      .Item(4, 0xb2)
      .Item(5, 6);
  trace.Block(16).Item(0, 0x1111).Item(1, 0x2222).BlockEnd(true).Fup(0x1002).Disable();

  Recording recording;
  Attr loads;
  loads.type = PERF_TYPE_RAW;
  loads.config = 0x1cd;
  loads.sample_period = 1000;
  loads.aux_output = 1;
  loads.sample_type = PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD | PERF_SAMPLE_WEIGHT |
                      PERF_SAMPLE_TRANSACTION | PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_BRANCH_STACK;
  loads.sample_regs_intr = 0x3'00ff'03ff;
  loads.branch_sample_type = PERF_SAMPLE_BRANCH_ANY;
  recording.AddEvent(loads, "loads");
  const std::string file = recording.Map(code).AddTrace(trace).WriteFile();
  ExpectSameSamples(file, {"o", "tid,time,event,period,ip,addr,weight,iregs,brstack"});
}

TEST(AgainstPerf, EventTrace) {
  Program code(0x1000);
  code.Nop()
      .Label("cli")
      .Raw({0xfa})
      .Label("sti")
      .Raw({0xfb})
      .Label("hit")
      .Nop()
      .Syscall()
      .Label("handler")
      .Nop()
      .Label("iret")
      .Iret();
  Trace trace;
  trace.PsbBegin().Tsc(kStart).Mode(64, true).Fup(0x1000).PsbEnd();
  trace.Mode(64, false).Fup(code["cli"]).Mode(64, true).Fup(code["sti"]);
  trace.Evd(0, 0xdead).Cfe(1, 14, false).Fup(code["hit"]).Mode(64, false).Tip(code["handler"]);
  trace.Cfe(2, 0, true).Fup(code["iret"]).Mode(64, true).Tip(code["hit"]).Disable();

  Recording recording({.terms = pt_config::kEventTrace});
  const std::string file = recording.Map(code).AddTrace(trace).WriteFile();
  ExpectSameSamples(file, {"Ibe", "tid,time,event,ip,synth", 8});
  ExpectSameFlags(file, "b");
}

TEST(AgainstPerf, ThreadsTakeTurnsOnTwoCpus) {
  Program code(0x1000);
  code.Label("loop").JumpIf("loop").Syscall();
  Recording recording({.switches = SwitchSource::kPerTask});
  recording.Map(code).Add(CommRecord{kPid, kPid + 1, "second"});
  std::array<Trace, 2> traces;
  for (std::int32_t turn = 0; turn < 8; ++turn) {
    const std::int32_t cpu = turn % 2;
    const std::uint64_t tsc = kStart + static_cast<std::uint64_t>(turn) * 1000;
    recording.Add(ItraceStartRecord{kPid, kPid + turn / 2 % 2}, tsc - 100, kPid, cpu);
    traces[static_cast<std::size_t>(cpu)]
        .Psb(std::nullopt, tsc)
        .Enable(0x1000)
        .Tnt("TT")
        .Tsc(tsc + 1500)
        .Tnt("TN")
        .Disable();
  }
  recording.AddTrace(traces[0], 0).AddTrace(traces[1], 1);
  ExpectSameSamples(recording.WriteFile(), {"be", "pid,tid,cpu,time,ip,addr", 40});
}

// A recording of the kernel too, in a directory with a copy of its code, as `--kcore` makes.
class KernelAndPerf : public testing::Test {
 protected:
  static constexpr std::uint64_t kText = 0xffff'ffff'8100'0000;

  KernelAndPerf() {
    kernel_.Nop(16)
        .Label("entry")
        .JumpIf("schedule")
        .Label("poked")
        .Raw({0x66, 0x90})
        .Label("exit")
        .Sysret();
    kernel_.Label("patched").Jump("exit").Label("schedule").Call("switch").Jump("exit");
    kernel_.Label("switch").JumpIf("switch").Ret().Nop(4096);
    user_.Label("loop").Syscall().Label("back").Jump("loop");
    recording_.Add(MmapRecord{.start = kText,
                              .size = 0x1000,
                              .file_offset = kText,
                              .prot = 5,
                              .path = "[kernel.kallsyms]_text"});
    recording_.Map(user_).Add(CommRecord{kPid, kPid + 1, "second"});
    recording_.Add(ItraceStartRecord{kPid, kPid}, kStart - 100);
    trace_.Psb(std::nullopt, kStart).Enable(user_["loop"]);
  }

  std::string Write() {
    const TempDir& dir = recording_.AddTrace(trace_).folder();
    dir.Write("k/kcore_dir/kcore", MakeKcore(kText, AsText(kernel_.Assemble())));
    dir.Write("k/kcore_dir/modules", "");
    dir.Write(
        "k/kcore_dir/kallsyms",
        fmt::format(
            "{0:x} T _text\n{0:x} T _stext\n{1:x} T entry\n{2:x} T __switch_to\n{3:x} T _etext\n",
            kText, kernel_["entry"], kernel_["switch"], kText + 0x1000));
    std::filesystem::rename(recording_.WriteFile(), dir / "k/data");
    return dir / "k";
  }

  Program kernel_{kText};
  Program user_{0x1000};
  Recording recording_{{.switches = SwitchSource::kCpuWide, .kernel = true}};
  Trace trace_;
};

TEST_F(KernelAndPerf, ThreadChangesAtSwitchToWhicheverSeemsToComeFirst) {
  for (std::int32_t turn = 0; turn < 6; ++turn) {
    const std::uint64_t tsc = kStart + 10'000 * static_cast<std::uint64_t>(turn + 1);
    const std::int32_t from = kPid + turn % 2;
    const std::int32_t to = kPid + 1 - turn % 2;
    const std::uint64_t recorded = turn % 3 == 2 ? tsc + 300 : tsc - 300;
    recording_.Add(SwitchRecord{true, false, true, kPid, to}, recorded, from);
    recording_.Add(SwitchRecord{false, false, true, kPid, from}, tsc + 2000, to);
    trace_.Tsc(tsc).Tip(kernel_["entry"]).Tnt("TTTN").Tsc(tsc + 4000).Tnt("T").Tip(user_["back"]);
  }
  const std::string file = Write();
  ExpectSameSamples(file, {"be", "tid,cpu,time,ip,addr", 50});
  ExpectSameSamples(file, {"i1ig", "tid,time,ip,sym", 50});
  ExpectSameFlags(file, "b");
}

TEST_F(KernelAndPerf, PokeTurnsANopIntoAJumpAtItsTime) {
  recording_.Add(TextPokeRecord{kernel_["poked"], AsBytes("\x66\x90"), AsBytes("\xeb\x03")},
                 kStart + 5'000'500);
  // Long enough to be cut into jobs, which meet the two versions in any order.
  for (std::uint64_t call = 1; call < 8000; ++call) {
    if (call % 100 == 0) trace_.Psb(user_["back"], kStart + 1000 * call);
    trace_.Tsc(kStart + 1000 * call).Tip(kernel_["entry"]).Tnt("N").Tip(user_["back"]);
  }
  recording_.session().pt->switches = SwitchSource::kPerTask;
  const std::string file = Write();
  ExpectSameSamples(file, {"be", "tid,time,ip,addr", 8000});
  const std::string count = fmt::format(" | grep -c 'jmp  *{:x}'", kernel_["poked"]);
  for (const char* jobs : {"1", "4"}) {
    EXPECT_THAT(Output(fmt::format("auxreel decode --itrace=b {} -j{}{}", file, jobs, count)),
                testing::ElementsAre("2999"));
  }
}

TEST(AgainstPerf, OverlappingSnapshots) {
  const RandomRun run = MakeRandomRun(3, 9000, {});
  const ByteSpan all = run.trace.bytes();
  Recording recording({.snapshot = true});
  recording.Map(run.code);
  // The ring's oldest byte can be any. Its newest ends a packet.
  for (const std::size_t oldest : {100U, 1000U, 1000U, 6000U}) {
    ByteSpan later = all;
    for (pt::PacketParser parser; all.size() - later.size() < oldest + 2000;) parser.Take(later);
    recording.AddTrace(all.first(all.size() - later.size()).subspan(oldest));
  }
  ExpectSameSamples(recording.WriteFile(), {"b", "tid,time,ip,addr", 1000});
}

class CorpusAndPerf : public testing::Test {
 protected:
  void SetUp() override {
    if (!CorpusPath("")) GTEST_SKIP() << kNoCorpus;
  }
};

TEST_F(CorpusAndPerf, SkylakeWithKernelAndTransactionsAndNoCode) {
  const std::string file = *CorpusPath("pt/skylake-kernel-tsx.data");
  ExpectSameSamples(file, {"b", "pid,tid,time,event,ip", 619});
  ExpectSameFlags(file, "b");
  for (const char* letters : {"cr", "bq", "i1iq", "i1iqq"})
    ExpectSameSamples(file, {letters, "pid,tid,time,event,ip"});
  ExpectSameSamples(file, {"pxw", "pid,tid,time,event,ip,synth"});

  // perf stops reporting a file's missing code after once or twice. We report every time.
  const TempDir dir;
  const std::string errors = " | grep 'trace error'";
  const auto ours = Output(fmt::format(
      "auxreel decode {0} --itrace=e --format perf -o {1} && perf script --ns -i {1}{2}", file,
      dir / "out", errors));
  const auto perfs = Output(fmt::format("perf script --ns --itrace=e -i {}{}", file, errors));
  EXPECT_EQ(perfs.size(), 114U);
  for (const std::string& error : perfs) ASSERT_THAT(ours, testing::Contains(error));
}

TEST_F(CorpusAndPerf, PtwritesInAuxSamples) {
  ExpectSameSamples(*CorpusPath("pt/ptwrite-aux-sample.data"),
                    {"w", "tid,time,event,ip,sym,synth", 85'859});
}

}  // namespace
}  // namespace auxreel::test
