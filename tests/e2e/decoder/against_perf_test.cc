// Holds what we synthesize equal to what stock perf does from the same file.
#include <algorithm>

#include <gmock/gmock.h>

#include "decoder/pt/packet.h"
#include "tests/support/process.h"
#include "tests/traces/random_run.h"
#include "tests/traces/recording.h"

namespace auxreel::test {
namespace {

constexpr std::uint64_t kStart = Recording::kStart;
constexpr std::int32_t kPid = Recording::kPid;

std::vector<std::string> Output(const std::string& command) {
  const Outcome outcome = Shell(command);
  EXPECT_EQ(outcome.status, 0) << command << "\n" << outcome.err;
  return Lines(outcome.out);
}

void ExpectSameLines(const std::vector<std::string>& ours, const std::vector<std::string>& perfs,
                     std::size_t at_least) {
  EXPECT_GE(perfs.size(), at_least);
  const auto [our, perf] = std::ranges::mismatch(ours, perfs);
  if (our == ours.end() && perf == perfs.end()) return;
  ADD_FAILURE() << "line " << our - ours.begin() << " of " << ours.size() << " and " << perfs.size()
                << "\n  after " << (our != ours.begin() ? our[-1] : "") << "\n  ours  "
                << (our != ours.end() ? *our : "") << "\n  perf  "
                << (perf != perfs.end() ? *perf : "");
}

struct Comparison {
  std::string letters;
  std::string fields = "tid,time,event,ip,addr";
  std::size_t at_least = 1;
  std::string then = "cat";  // A filter for both outputs.
};

// perf prints both its own events and ours, so every field is compared as perf reads it. It names
// synthesized events with their modifiers, and we do not.
void ExpectSameSamples(const std::string& file, const Comparison& how) {
  SCOPED_TRACE(how.letters);
  const TempDir dir;
  const std::string print = fmt::format("perf script --ns -F {}", how.fields);
  const std::string tidy =
      "sed -E 's/(branches|instructions):[ukhHG]+:/\\1:/; s/ +/ /g' | " + how.then;
  ExpectSameLines(
      Output(fmt::format("auxreel decode {0} --itrace={1} --format perf -o {2} && {3} -i {2} | {4}",
                         file, how.letters, dir / "out", print, tidy)),
      Output(fmt::format("{} -i {} --itrace={} | {}", print, file, how.letters, tidy)),
      how.at_least);
}

// A sample record holds neither flags nor IPC, so these are compared in the two programs' text.
void ExpectSameFlags(const std::string& file, const std::string& letters, bool ipc = false) {
  SCOPED_TRACE(letters);
  const std::string tidy =
      R"(sed -E 's/ +/ /g; s/ [^ ]+ \([[/][^)]*\)//g; s/^(.* )?(branches|instructions|transactions)(:[ukhHG]+)?://; s/\s+$//')";
  ExpectSameLines(
      Output(fmt::format(
          "auxreel decode {} --itrace={} {} | grep -v ' gap: ' | grep -v ' cycles: ' | {}", file,
          letters, ipc ? "--ipc" : "", tidy)),
      Output(fmt::format(
          "perf script -i {} --itrace={} -F event,flags,ip,addr{} | grep -v 'cycles: ' | {}", file,
          letters, ipc ? ",ipc" : "", tidy)),
      1);
}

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
  ExpectSameSamples(file, {"G", "tid,time,ip,sym", 60});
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
    if (!CorpusPath("")) GTEST_SKIP() << "AUXREEL_CORPUS is unset";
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
                    {"w", "tid,time,event,ip,synth", 85'859});
}

}  // namespace
}  // namespace auxreel::test
