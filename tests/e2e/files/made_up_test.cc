// What the corpus has no example of, from constructed records.
#include <array>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/perfdata/format.h"
#include "proto/record/record_builder.h"
#include "proto/record/record_type.h"
#include "proto/record/sideband.h"
#include "tests/e2e/files/samples.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// A stream as a new perf would write it.
class MadeUp : public testing::Test {
 protected:
  MadeUp() {
    attr.type = PERF_TYPE_SOFTWARE;
    attr.size = 144;
    attr.sample_id_all = 1;
    attr.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD |
                       PERF_SAMPLE_CALLCHAIN;
  }

  static SampleId At(std::uint64_t time) { return {.pid = 7, .tid = 7, .time = {time}}; }

  void AddSample(std::uint64_t time, const std::vector<std::uint64_t>& chain,
                 std::uint16_t mode = PERF_RECORD_MISC_USER) {
    Sample sample{At(time), mode, 0x401000};
    sample.period = 1;
    sample.callchain = chain;
    AppendSample(attr, sample, records);
  }

  void Add(const SidebandBody& body, std::uint64_t time) {
    AppendSideband(attr, {body, At(time)}, records);
  }

  [[nodiscard]] std::string Save() const {
    Bytes bytes;
    AppendValue(bytes, std::array{kPerfMagic, kPipeHeaderSize});
    RecordBuilder(bytes, record_type::kAttr)
        .PutBytes(std::as_bytes(std::span(&attr, 1)).first(attr.size));
    Append(bytes, records);
    return folder.Write("made-up.data", AsText(bytes));
  }

  [[nodiscard]] Outcome Decode() const { return Shell("auxreel decode --format jsonl " + Save()); }

  TempDir folder;
  Attr attr;
  Bytes records;
};

TEST_F(MadeUp, DeferredCallChainsAreJoinedAlsoForPerf) {
  constexpr auto kUserDeferred = static_cast<std::uint64_t>(-640);
  constexpr std::uint64_t kCookie = 0xc00c1e;
  std::as_writable_bytes(std::span(&attr, 1))[44] |= std::byte{0xc0};
  AddSample(10, {PERF_CONTEXT_KERNEL, 0xffffffff81000010, kUserDeferred, kCookie});
  AddSample(20, {PERF_CONTEXT_KERNEL, 0xffffffff81000020, kUserDeferred, kCookie});
  const std::array<std::uint64_t, 4> frames{kCookie, 2, 0x401000, 0x402000};
  Add(OpaqueRecord{record_type::kCallchainDeferred, std::as_bytes(std::span(frames))}, 30);

  const auto joined =
      ElementsAre("10 ffffffff81000010 401000 402000", "20 ffffffff81000020 401000 402000");
  EXPECT_THAT(OurStacks(Decode().out), joined);
  const Outcome perf = Shell(fmt::format(
      "auxreel decode {0} --format perf -o {1} && perf script -D -i {1}", Save(), folder / "old"));
  EXPECT_EQ(perf.status, 0) << perf.err;
  EXPECT_THAT(StacksInPerfDump(perf.out), joined);
}

TEST_F(MadeUp, AConversionLeavesOutTheBranchCountersThatPerfWouldMisread) {
  attr.sample_type |= PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_WEIGHT;
  attr.branch_sample_type = PERF_SAMPLE_BRANCH_ANY | kSampleBranchCounters;
  const std::array<BranchEntry, 1> branches{{{0x401000, 0x402000}}};
  const std::array<std::uint64_t, 1> counters{9};
  Sample sample{At(10), PERF_RECORD_MISC_USER, 0x401000};
  sample.branch_stack = branches;
  sample.branch_counters = counters;
  sample.weight = 1234;
  AppendSample(attr, sample, records);
  EXPECT_THAT(Decode().out, HasSubstr(R"("branch_counters":["0x9"])"));
  // Without a filter records are copied, and with one they pass through the pipeline.
  for (const char* filter : {"", "--pid 7"}) {
    const Outcome perf = Shell(fmt::format(
        "auxreel decode {} {} --format perf | perf script -F weight -i -", Save(), filter));
    EXPECT_THAT(Squeezed(perf.out), ElementsAre("1234")) << filter << perf.err;
  }
}

TEST_F(MadeUp, AGuestIsNeverNamedFromTheHostsMaps) {
  Add(CommRecord{7, 7, "qemu"}, 1);
  Add(
      MmapRecord{
          .pid = 7, .tid = 7, .start = 0x400000, .size = 0x10000, .prot = 5, .path = "/host"},
      2);
  AppendSideband(attr, {CommRecord{7, 7, "guests-own"}, At(3), PERF_RECORD_MISC_GUEST_USER},
                 records);
  AddSample(10, {PERF_CONTEXT_GUEST_USER, 0x401000}, PERF_RECORD_MISC_GUEST_USER);
  AddSample(20, {PERF_CONTEXT_USER, 0x401000});
  EXPECT_THAT(FromJsonl(Decode().out, R"jq("\(.guest) \(.dso) \(.callchain[0].dso) \(.comm)")jq"),
              ElementsAre("true null null qemu", "null /host /host qemu"));
}

TEST_F(MadeUp, PerfsClosingTotalOfLossesIsNotCountedTwice) {
  attr.read_format = PERF_FORMAT_ID | PERF_FORMAT_LOST;
  AddSample(10, {});
  Add(LostRecord{0, 100}, 20);
  Add(LostSamplesRecord{130}, 0);
  EXPECT_THAT(Decode().err, HasSubstr(" 130 records lost"));
}

TEST_F(MadeUp, EveryAuxFlagIsCountedAndShown) {
  Add(AuxRecord{0, 8, PERF_AUX_FLAG_PARTIAL}, 10);
  Add(AuxRecord{8, 8, PERF_AUX_FLAG_PARTIAL | PERF_AUX_FLAG_COLLISION}, 20);
  Add(AuxRecord{16, 8, PERF_AUX_FLAG_TRUNCATED}, 30);
  const Outcome decoded = Decode();
  EXPECT_EQ(decoded.status, 0);
  EXPECT_THAT(decoded.err, HasSubstr("2 of 3 AUX records are partial"));
  EXPECT_THAT(decoded.err, HasSubstr("1 of 3 AUX records tell of collisions"));
  EXPECT_THAT(decoded.err, HasSubstr("1 aux-full gap"));
}

TEST_F(MadeUp, DamageIsNamedWithItsOffsetAndTheStatusIsThree) {
  AddSample(10, {1});
  Store(&records[records.size() - 16], UINT64_MAX / 8);  // The length of its call chain.
  AddSample(20, {1});
  AppendValue(records, perf_event_header{PERF_RECORD_COMM, 0, 0});
  for (const char* command : {"decode", "dump"}) {
    const Outcome read = Shell(fmt::format("auxreel {} {}", command, Save()));
    EXPECT_EQ(read.status, 3);
    EXPECT_THAT(read.err, HasSubstr("SAMPLE record at offset 168 does not fit"));
    EXPECT_THAT(read.err, HasSubstr("offset 280 has the impossible size 0"));
  }
  EXPECT_THAT(FromJsonl(Decode().out, ".time"), ElementsAre("20"));
}

TEST_F(MadeUp, DumpKeepsNamesOffTheTerminal) {
  Add(CommRecord{7, 7, "\x1b[2J\n"}, 1);
  const std::string dump = Shell("auxreel dump " + Save()).out;
  EXPECT_THAT(dump, HasSubstr(R"(name=\x1b[2J\x0a)"));
  EXPECT_THAT(dump, Not(HasSubstr("\x1b")));
}

TEST(Dump, ListsABareTraceWithOffsets) {
  const TempDir folder;
  std::string trace;
  for (int i = 0; i < 8; ++i) trace += "\x02\x82";
  trace += std::string("\x02\x23\x00\x00\x0c\x2d\x34", 7);
  EXPECT_THAT(
      Squeezed(Shell("auxreel dump --raw " + folder.Write("trace", trace)).out),
      ElementsAre(HasSubstr("PSB"), "0x00000010 0223 PSBEND", "0x00000012 00 PAD x2",
                  "0x00000014 0c TNT TN", "0x00000015 the trace ends 2 bytes into a packet"));
}

}  // namespace
}  // namespace auxreel::test
