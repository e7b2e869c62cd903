// "Nothing lost" holds only if all the trace was decoded, and every stack is whole.
#include <gmock/gmock.h>

#include "tests/traces/decode.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

constexpr std::uint64_t kStart = Recording::kStart;
constexpr std::int32_t kPid = Recording::kPid;

Program Loop() {
  Program code(0x1000);
  code.Label("loop").JumpIf("loop").Label("end").Syscall();
  return code;
}

Trace Whole(std::uint64_t tsc = kStart) {
  return Trace().Psb(std::nullopt, tsc).Enable(0x1000).Tnt("N").Disable();
}

// Twenty bytes.
Trace WithoutPsb() { return Trace().Tnt(std::string(120, 'T')); }

auto IsGap(const std::string& cause, std::uint64_t bytes) {
  return AllOf(Field(&Event::name, cause), Field(&Event::period, bytes));
}

LossLedger SummaryOf(const Recording& recording, std::string_view letters) {
  Decoding decoding(letters);
  decoding.Feed(recording.ToBatch()).Finish();
  return decoding.summary();
}

TEST(NoPsb, TraceWithoutAnyIsAGapInEveryMode) {
  for (const bool snapshot : {false, true}) {
    for (const char* letters : {"be", "beZ", "beqq"}) {
      Recording recording({.snapshot = snapshot});
      recording.Map(Loop())
          .AddTrace(WithoutPsb())
          .Add(ExitRecord{{kPid, kPid, kPid, kPid}}, kStart);
      EXPECT_THAT(Decode(recording, letters), ElementsAre(IsGap("no-psb", 20))) << letters;
      EXPECT_EQ(SummaryOf(recording, "b").undecoded_trace_bytes, 20U) << "also without e";
    }
  }
}

TEST(NoPsb, SoIsTraceBeforeTheFirst) {
  Recording recording;
  recording.Map(Loop()).AddTrace(WithoutPsb()).AddTrace(Whole());

  EXPECT_THAT(Decode(recording, "ce"),
              ElementsAre(IsGap("no-psb", 20), Field(&Event::name, "branches")));
}

TEST(NoPsb, PaddingAndTheOldestBytesOfARingAreNoLoss) {
  EXPECT_TRUE(
      SummaryOf(Recording().Map(Loop()).AddTrace(Bytes(40)).AddTrace(Whole()), "b").NothingLost());
  Recording ring({.snapshot = true});
  ring.Map(Loop()).AddTrace(Bytes(40)).AddTrace(
      WithoutPsb().Psb(0x1000, kStart).Tnt("N").Disable());
  EXPECT_TRUE(SummaryOf(ring, "b").NothingLost());
}

TEST(NoPsb, AfterALossItAddsToThatUnlessNobodyListened) {
  for (const TracePolicy policy : {TracePolicy::kShed, TracePolicy::kIgnore}) {
    Decoding live("be");
    Batch batch = Recording().AddTrace(Whole()).ToBatch();
    batch.records_until = batch.trace_until = Recording::TimeOf(kStart);
    live.Feed(batch, policy);
    batch.trace = Recording().AddTrace(WithoutPsb().Psb(std::nullopt, kStart + 9)).ToBatch().trace;
    live.Feed(batch).Finish();

    EXPECT_EQ(live.summary().gaps[static_cast<std::size_t>(GapCause::kNoPsb)], 0U);
    EXPECT_EQ(live.summary().undecoded_trace_bytes, policy == TracePolicy::kShed ? 20U : 0U);
  }
}

TEST(Losses, APacketThatIsCutShortIsCounted) {
  Recording recording;
  recording.Map(Loop()).AddTrace(Whole().Raw({0x71, 0x00, 0x10}));

  EXPECT_EQ(SummaryOf(recording, "b").undecoded_trace_bytes, 3U);
}

TEST(Losses, OverloadHasItsCounts) {
  Batch batch = Recording().ToBatch();
  batch.gaps = {{.cause = GapCause::kOverload, .count = 7},
                {.cause = GapCause::kOverload, .bytes = 9}};
  Decoding decoding("b");
  decoding.Feed(batch).Finish();

  EXPECT_EQ(decoding.summary().dropped_samples, 7U);
  EXPECT_EQ(decoding.summary().dropped_trace_bytes, 9U);
}

TEST(Losses, ACallChainThatOutgrowsItsSizeIsCut) {
  Program code(0x1000);
  code.Call("a").Nop().Label("a").Call("b").Nop().Label("b").Syscall();
  Recording recording;
  recording.Map(code).AddTrace(Trace().Psb(0x1000, kStart).Disable());

  EXPECT_EQ(SummaryOf(recording, "i1ig2").cut_stacks, 1U);
  EXPECT_TRUE(SummaryOf(recording, "i1ig3").NothingLost());
}

TEST(Losses, ASampleWithNoRoomForWhatIsAddedIsTrimmed) {
  Attr attr;
  attr.sample_type = PERF_SAMPLE_STACK_USER;
  Recording recording;
  const Bytes stack(65'472);
  Sample sample{.ip = 0x1000};
  sample.user_stack = stack;
  recording.AddSample(recording.AddEvent(attr, "tick"), sample, kStart);

  EXPECT_TRUE(SummaryOf(recording, "b").NothingLost());
  EXPECT_EQ(SummaryOf(recording, "G").trimmed_samples, 1U);
}

TEST(Losses, TraceFromBeforeAForgottenExecIsNotReadAgainstTheNewProgram) {
  Program later(0x1000);
  later.Nop(3).Syscall();
  Recording recording({.snapshot = true});
  recording.Map(Loop()).Add(CommRecord{kPid, kPid, "later", true}, kStart + 1000);
  const std::uint64_t a_minute_on = kStart + 120'000'000'000;
  recording.Map(later, kPid, kStart + 2000).Add(CommRecord{kPid, kPid, "renamed"}, a_minute_on);
  Batch batch = recording.ToBatch();
  batch.records_until = batch.trace_until = Recording::TimeOf(a_minute_on + 10);
  Decoding live("ce");
  live.Feed(batch);
  Trace ring;
  ring.Psb(0x1000, kStart).Disable().Psb(0x1000, kStart + 5000).Disable();
  live.Feed({.trace = Recording().AddTrace(ring).ToBatch().trace});

  EXPECT_THAT(Brief(live.Finish()), ElementsAre(At("no-code", 0x1000), End(0x1003)));
}

class TimelessSnapshot : public testing::Test {
 protected:
  TimelessSnapshot() {
    recording_.Map(Loop()).AddTrace(Whole()).Add(ItraceStartRecord{kPid, kPid}, kStart);
  }

  Recording recording_{
      {.without_terms = pt_config::kTsc, .switches = SwitchSource::kPerTask, .snapshot = true}};
};

TEST_F(TimelessSnapshot, BelongsToTheOnlyThreadOfItsCpuAndComesAtOnce) {
  Batch batch =
      recording_.Add(ItraceStartRecord{kPid + 9, kPid + 9}, kStart, kPid + 9, 1).ToBatch();
  batch.records_until = batch.trace_until = Recording::TimeOf(kStart + 10);

  EXPECT_THAT(Decoding("ce").Feed(batch).events(),
              ElementsAre(AllOf(Field(&Event::name, "branches"), Field(&Event::tid, kPid))));
}

TEST_F(TimelessSnapshot, OfOneProcessHasItsCodeAndNoThread) {
  EXPECT_THAT(Decode(recording_.Add(SwitchRecord{}, kStart + 5, kPid + 1), "ce"),
              ElementsAre(AllOf(Field(&Event::name, "branches"), Field(&Event::tid, -1))));
}

TEST_F(TimelessSnapshot, OfSeveralProcessesIsAGap) {
  recording_.Add(ItraceStartRecord{kPid + 9, kPid + 9}, kStart + 5, kPid + 9);

  EXPECT_THAT(Brief(Decode(recording_, "ce")), ElementsAre(At("no-thread", 0x1000)));
}

TEST(Timeless, AThreadsBufferIsReadAgainstTheCodeOfEachAuxRecord) {
  Program later(0x1000);
  later.Nop(3).Syscall();
  Trace trace = Whole();
  const std::size_t first = trace.bytes().size();
  Recording recording;
  recording.Map(Loop()).Add(AuxRecord{0, first}, kStart + 10).Map(later, kPid, kStart + 20);
  recording.AddTrace(trace.Enable(0x1000).Disable());

  EXPECT_THAT(Brief(Decode(recording, "ceZ")), ElementsAre(End(Loop()["end"]), End(0x1003)));
}

// A file lists all its trace first, and its records come in many rounds.
TEST(ManyThreads, OneThatWaitsForItsTimeIsNotLookedAtInEveryRound) {
  constexpr std::uint32_t kThreads = 400;
  const auto start_of = [](std::uint32_t thread) { return kStart + 100'000 * thread; };
  Recording recording;
  Batch first = recording.Map(Loop()).ToBatch();
  first.records_until = Recording::TimeOf(kStart - 100'000);
  for (std::uint32_t thread = 0; thread < kThreads; ++thread) {
    first.trace.push_back(
        {.stream = thread, .tid = kPid, .bytes = TraceBytes(Whole(start_of(thread)).bytes())});
  }
  Decoding decoding("ce");
  decoding.Feed(first);
  EXPECT_THAT(decoding.events(), IsEmpty());
  for (std::uint32_t thread = 0; thread < kThreads; ++thread) {
    decoding.Feed({.records_until = Recording::TimeOf(start_of(thread) + 50'000)});
    ASSERT_EQ(decoding.events().size(), thread + 1);
  }
  EXPECT_LT(decoding.CountTurns(), 8 * kThreads);
}

}  // namespace
}  // namespace auxreel::test
