#include <sys/mman.h>

#include <gmock/gmock.h>

#include "tests/traces/decode.h"
#include "tests/traces/random_run.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr std::uint64_t kStart = Recording::kStart;
constexpr std::int32_t kPid = Recording::kPid;

std::vector<std::uint64_t> TicksSinceStart(const std::vector<Event>& events) {
  std::vector<std::uint64_t> ticks;
  ticks.reserve(events.size());
  for (const Event& event : events) ticks.push_back(event.at.time.ns * 2 - kStart);
  return ticks;
}

Program Loop() {
  Program code(0x1000);
  code.Label("loop").JumpIf("loop").Label("end").Syscall();
  return code;
}

TEST(Time, CyclesThatPassTheNextMtcDoNotTakeTimeBack) {
  const auto next_mtc = static_cast<std::uint8_t>(kStart / Trace::kTicksPerMtc + 1);
  Trace trace;
  trace.Psb(0x1000, kStart).Cyc(1000).Tnt("T").Mtc(next_mtc).Tnt("T").Cyc(20).Tnt("T");

  const auto events =
      Decode(Recording({.terms = pt_config::kCyc}).Map(Loop()).AddTrace(trace), "b");
  EXPECT_THAT(TicksSinceStart(events), ElementsAre(1000, 1000, 1020));
}

TEST(Time, TscTakesItsTopByteFromTheReference) {
  constexpr std::uint64_t kWrap = std::uint64_t{1} << 56;
  Recording recording;
  recording.Map(Loop()).AddTrace(Trace().Psb(0x1000, kWrap - 100).Tnt("T").Tsc(100).Tnt("T"));
  Batch batch = recording.ToBatch();
  batch.trace[0].reference = {3 * kWrap + 5000};

  const auto events = Decoding("b").Feed(batch).Finish();
  ASSERT_EQ(events.size(), 2U);
  EXPECT_EQ(events[0].at.time, Recording::TimeOf(3 * kWrap - 100));
  EXPECT_EQ(events[1].at.time, Recording::TimeOf(3 * kWrap + 100));
}

TEST(Synthesis, CyclesHaveTheCyclesSinceTheLastAsTheirPeriod) {
  const auto trace = Trace().Psb(0x1000, kStart).Cyc(30).Tnt("T").Tnt("T").Cyc(12).Tnt("T");

  EXPECT_THAT(Decode(Recording({.terms = pt_config::kCyc}).Map(Loop()).AddTrace(trace), "y1i"),
              ElementsAre(Field(&Event::period, 30), Field(&Event::period, 12)));
}

TEST(Synthesis, PebsRecordGoesToTheEventOfEachOfItsCounters) {
  Recording recording;
  Attr precise;
  precise.aux_output = 1;
  for (const std::uint64_t counter : {0U, 1U, 2U}) {
    const std::size_t event = recording.AddEvent(precise, "counter" + std::to_string(counter));
    recording.Add(AuxOutputHwIdRecord{counter}, 0, kPid, 0, event);
  }
  const auto trace =
      Trace().Psb(0x1000, kStart).Block(4).Item(0, 0x1234).Item(1, 0b101).BlockEnd(false);

  EXPECT_THAT(Brief(Decode(recording.Map(Loop()).AddTrace(trace), "o")),
              ElementsAre(At("counter0", 0x1234), At("counter2", 0x1234)));
}

TEST(Synthesis, CallChainFollowsAThreadToAnotherCpu) {
  Program code(0x1000);
  code.Call("f").Label("after").Nop().Label("f").Syscall().Label("on").Syscall();
  Recording recording({.switches = SwitchSource::kPerTask});
  recording.Map(code)
      .Add(SwitchRecord{}, kStart - 10, kPid, 0)
      .Add(SwitchRecord{}, kStart + 500, kPid, 1);
  recording.AddTrace(Trace().Psb(std::nullopt, kStart).Enable(0x1000).Disable(), 0);
  recording.AddTrace(Trace().Psb(std::nullopt, kStart + 1000).Enable(code["on"]).Disable(), 1);

  const Event last = Decode(recording, "i1ig").back();
  EXPECT_EQ(last.cpu, 1);
  EXPECT_THAT(last.callchain, ElementsAre(PERF_CONTEXT_USER, code["on"], code["after"]));
}

TEST(Letters, WhatIsNotSupportedIsRefusedByName) {
  EXPECT_THAT(ParseItrace("bT").error().message, testing::HasSubstr("'T' is for tracers other"));
  EXPECT_THAT(ParseItrace("bz").error().message, testing::HasSubstr("'z' is not a known letter"));
  EXPECT_THAT(ParseItrace("i100b").error().message, testing::HasSubstr("100 has no unit"));
  EXPECT_THAT(ParseItrace("g1025").error().message, testing::HasSubstr("from 1 to 1024"));
  EXPECT_EQ(ParseItrace("i5us").value().period, 5000U);
}

TEST(Code, NewLibraryAtTheSameAddressHoldsFromItsTime) {
  Program before(0x1000);
  before.Nop().Syscall();
  Program after(0x1000);
  after.Nop(3).Syscall();
  Trace trace;
  trace.Psb(std::nullopt, kStart)
      .Enable(0x1000)
      .Disable()
      .Tsc(kStart + 2000)
      .Enable(0x1000)
      .Disable();

  EXPECT_THAT(
      Brief(Decode(Recording().Map(before).Map(after, kPid, kStart + 1000).AddTrace(trace), "ce")),
      ElementsAre(End(0x1001), End(0x1003)));
}

TEST(Letters, DLogsEachPacketOrOnlyThoseBeforeAFault) {
  const auto log = [](const Trace& trace, std::string_view letters) {
    testing::internal::CaptureStdout();
    Decode(Loop(), trace, letters);
    return testing::internal::GetCapturedStdout();
  };
  const auto sound = Trace().Psb(0x1000, kStart).Tnt("TN").Disable();
  const auto damaged = Trace().Psb(0x1000, kStart).Tnt("TT").Raw({0x02, 0xff});

  EXPECT_THAT(log(sound, "bd+o"), AllOf(StartsWith("cpu -1 tid 100 0x00000000: PSB\n"),
                                        HasSubstr(": TNT TN\n"), Not(HasSubstr("COMM"))));
  EXPECT_THAT(log(sound, "bd+o+a"), HasSubstr("COMM"));
  EXPECT_EQ(log(sound, "bed+o+e"), "");
  EXPECT_THAT(log(damaged, "bed+o+e"), HasSubstr(": TNT TT\n"));
  EXPECT_EQ(log(sound, "bd"), "") << "it goes to standard error";
}

// A call through a register and the return to it, as the next two tests trace them.
Program Caller(std::uint64_t address) {
  Program code(address);
  code.CallIndirect().Label("after").Syscall();
  return code;
}

TEST(Code, TraceRunsThroughTheVdso) {
  constexpr std::uint64_t kVdso = 0x7ffff7fc0000;
  const Program code = Caller(0x1000);
  Recording recording;
  recording.folder().Write("[vdso]", AsText(Program(kVdso).Nop(3).Ret().Assemble()));
  // Old kernels give its address as its offset.
  recording.Add(MmapRecord{.pid = kPid,
                           .tid = kPid,
                           .start = kVdso,
                           .size = 0x2000,
                           .file_offset = kVdso,
                           .prot = PROT_READ | PROT_EXEC,
                           .path = "[vdso]"});
  recording.Map(code).AddTrace(Trace().Psb(0x1000, kStart).Tip(kVdso).Tnt("T").Disable());

  Decoding decoding("be", {}, {.symfs = recording.folder().path()});
  EXPECT_THAT(
      Brief(decoding.Feed(recording.ToBatch()).Finish()),
      ElementsAre(Call(0x1000, kVdso), Return(kVdso + 3, code["after"]), End(code["after"])));
  EXPECT_THAT(Brief(Decode(recording, "be")),
              ElementsAre(Call(0x1000, kVdso), At("no-code", kVdso)))
      << "this host's vdso is not that of another";
}

TEST(Code, TraceRunsThroughAnnouncedKernelCodeUntilItIsFreed) {
  constexpr std::uint64_t kTrampoline = 0xffffffffc0001000;
  const Program code = Caller(0x1000);
  const Bytes poked = Program(kTrampoline).Nop(2).Ret().Assemble();
  KsymbolRecord symbol{kTrampoline, 64, PERF_RECORD_KSYMBOL_TYPE_OOL, false, "ftrace_trampoline"};
  Recording recording({.kernel = true});
  recording.Map(code).Add(symbol, kStart - 200);
  recording.Add(TextPokeRecord{kTrampoline, {}, poked}, kStart - 100);
  symbol.unregister = true;
  recording.Add(symbol, kStart + 1000);
  Trace trace;
  trace.Psb(0x1000, kStart).Tip(kTrampoline).Tnt("T").Disable();
  trace.Psb(0x1000, kStart + 2000).Tip(kTrampoline).Tnt("T").Disable();

  const std::vector<std::string> events = Brief(Decode(recording.AddTrace(trace), "be"));
  EXPECT_THAT(events, testing::IsSupersetOf(
                          {Return(kTrampoline + 2, code["after"]), At("no-code", kTrampoline)}));
  EXPECT_EQ(std::ranges::count(events, Return(kTrampoline + 2, code["after"])), 1);
  EXPECT_EQ(events.back(), At("no-code", kTrampoline));
}

TEST(Snapshots, JoinAtAnyByteAndRepeatNothing) {
  const RandomRun run = MakeRandomRun(5, 4000, {});
  const ByteSpan all = run.trace.bytes();
  Recording recording({.snapshot = true});
  recording.Map(run.code);
  for (std::size_t end = 701; end < all.size() + 701; end += 701) {
    const std::size_t newest = std::min(end, all.size());
    Bytes ring(
        all.begin() + static_cast<std::ptrdiff_t>(newest - std::min<std::size_t>(newest, 1500)),
        all.begin() + static_cast<std::ptrdiff_t>(newest));
    ring.resize(AlignUp(ring.size(), 8));
    recording.AddTrace(ring).AddTrace(ring);
  }
  EXPECT_EQ(Decode(recording, "be", {.gaps_between_snapshots = true}),
            Decode(Recording().Map(run.code).AddTrace(run.trace), "be"));
}

TEST(Snapshots, HoleIsAGapForThoseWhoAsk) {
  Recording recording({.snapshot = true});
  recording.Map(Loop()).AddTrace(Trace().Psb(0x1000, kStart).Tnt("T"));
  recording.AddTrace(Trace().Tnt("TT").Psb(0x1000, kStart + 9000).Tnt("T"));
  const std::string jump = Jump(0x1000, 0x1000);

  EXPECT_THAT(Brief(Decode(recording, "be")), ElementsAre(jump, jump));
  EXPECT_THAT(Brief(Decode(recording, "be", {.gaps_between_snapshots = true})),
              ElementsAre(jump, At("aux-full", 0), jump));
}

TEST(Live, TraceWaitsForTheRecordsOfItsTime) {
  Recording early;
  early.AddTrace(Trace().Psb(std::nullopt, kStart).Enable(0x1000).Tnt("N").Disable());
  Batch first = early.ToBatch();
  first.records_until = Recording::TimeOf(kStart - 5000);
  Recording late;
  Batch second = late.Map(Loop(), kPid, kStart - 100).ToBatch();
  second.records_until = second.trace_until = Recording::TimeOf(kStart + 5000);

  Decoding live("be");
  EXPECT_THAT(live.Feed(first).events(), ElementsAre());
  EXPECT_THAT(Brief(live.Feed(second).events()), ElementsAre(Begin(0x1000), End(Loop()["end"])));
}

TEST(Live, ATscFromTheFutureIsAGapAndHoldsNothingUp) {
  constexpr std::uint64_t kGuests = kStart << 10;
  Trace trace;
  trace.Psb(0x1000, kStart).Tnt("T").Tsc(kGuests).Tnt("TT").Psb(0x1000, kGuests).Tnt("TT");
  trace.Psb(0x1000, kStart + 2000).Tnt("N").Disable();
  Recording recording;
  Batch batch = recording.Map(Loop()).AddTrace(trace).ToBatch();
  batch.records_until = batch.trace_until = Recording::TimeOf(kStart + 9000);
  batch.trace[0].reference = {kStart + 9000};

  Decoding live("be");
  EXPECT_THAT(Brief(live.Feed(batch).events()),
              ElementsAre(Jump(0x1000, 0x1000), At("bad-trace", 0x1000), At("bad-trace", 0x1000),
                          End(Loop()["end"])));
}

TEST(Live, ShedTraceIsCountedAndDecodingResumesAtAPsb) {
  Recording recording;
  recording.Map(Loop())
      .AddTrace(Trace().Psb(0x1000, kStart).Tnt("T"))
      .AddTrace(Trace().Tnt("TTTTTTT"));
  recording.AddTrace(Trace().Tnt("T").Psb(0x1000, kStart + 9000).Tnt("N").Disable());
  Batch batch = recording.ToBatch();
  const std::vector<AuxChunk> chunks = batch.trace;

  Decoding live("be");
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    batch.trace = {chunks[i]};
    batch.records_until = batch.trace_until = Recording::TimeOf(kStart + 4000 * (i + 1));
    live.Feed(std::exchange(batch, {}), i == 1 ? TracePolicy::kShed : TracePolicy::kDecode);
  }
  ASSERT_THAT(Brief(live.Finish()),
              ElementsAre(Jump(0x1000, 0x1000), At("overload", 0), End(Loop()["end"])));
  EXPECT_EQ(live.events()[1].period, 2U);
  EXPECT_EQ(live.summary().dropped_trace_bytes, 2U);
}

TEST(Timeless, AuxRecordsSayWhichThreadWroteWhichBytes) {
  Recording recording({.without_terms = pt_config::kTsc, .switches = SwitchSource::kPerTask});
  Trace trace;
  const std::size_t first = trace.Psb().Enable(0x1000).Tnt("N").Disable().bytes().size();
  const std::size_t both = trace.Enable(0x1000).Tnt("N").Disable().bytes().size();
  recording.Map(Loop()).Add(ForkRecord{{kPid + 1, kPid, kPid + 1, kPid}}, kStart).AddTrace(trace);
  recording.Add(AuxRecord{0, first}, kStart + 10, kPid)
      .Add(AuxRecord{first, both - first}, kStart + 20, kPid + 1);

  EXPECT_THAT(Decode(recording, "ce"),
              ElementsAre(Field(&Event::tid, kPid), Field(&Event::tid, kPid + 1)));
}

TEST(Records, AnInheritedCounterStartsAgainInAThreadWithAnOldId) {
  Recording recording;
  Attr attr;
  attr.sample_type = PERF_SAMPLE_READ;
  attr.read_format = PERF_FORMAT_ID;
  attr.inherit = 1;
  const std::size_t event = recording.AddEvent(attr, "tick");
  const auto count = [&](std::uint64_t value, std::uint64_t tsc) {
    const std::array<std::uint64_t, 2> read{value, recording.IdOf(event)};
    recording.AddSample(event, {.read = read}, tsc);
  };
  count(100, 10);
  count(250, 20);
  recording.Add(ExitRecord{{kPid, kPid, kPid, kPid}}, 30);
  count(70, 40);

  EXPECT_THAT(Decode(recording, "b"),
              ElementsAre(Field(&Event::period, 100), Field(&Event::period, 150),
                          Field(&Event::period, 70)));
}

TEST(Records, WithoutTraceTheLastOfARoundDoesNotWaitForTheNext) {
  Recording recording;
  recording.AddSample(recording.AddEvent({}, "tick"), {.ip = 1}, 0x10).session().pt.reset();
  Batch round = recording.ToBatch();
  round.records_until = Recording::TimeOf(0x10);

  EXPECT_THAT(Brief(Decoding("b").Feed(round).events()), ElementsAre(At("tick", 1)));
}

TEST(Records, AreSortedAcrossBatchesAndLossesBecomeGaps) {
  Recording recording;
  const std::size_t event = recording.AddEvent({}, "tick");
  const auto tick = [&](Recording& into, std::uint64_t tsc) {
    Sample sample;
    sample.ip = tsc;
    into.AddSample(event, sample, tsc);
  };
  tick(recording, 0x30);
  tick(recording, 0x10);
  Batch first = recording.Add(LostRecord{1, 7}, 0x40).ToBatch();
  first.records_until = Recording::TimeOf(0x20);
  Recording more;
  more.AddEvent({}, "tick");
  tick(more, 0x20);
  more.Add(AuxRecord{0, 0, PERF_AUX_FLAG_TRUNCATED}, 0x50);

  Decoding decoding("b");
  EXPECT_THAT(Brief(decoding.Feed(first).events()), ElementsAre(At("tick", 0x10)));
  EXPECT_THAT(Brief(decoding.Feed(more.ToBatch()).Finish()),
              ElementsAre(At("tick", 0x10), At("tick", 0x20), At("tick", 0x30), At("ring-full", 0),
                          At("aux-full", 0)));
  EXPECT_EQ(decoding.summary().lost_records, 7U);
}

}  // namespace
}  // namespace auxreel::test
