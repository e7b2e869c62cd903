// Live delivery, losses and refusals, through the kernel's own rings.

#include <csignal>

#include "kernel-iface/capture/kernel_source.h"
#include "proto/record/sideband.h"
#include "tests/vm/recording/guest.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

constexpr std::string_view kAsNobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";

// A task that, once it has left a few bytes of trace on CPU 1, never gives the CPU up.
constexpr const char* kSpinner =
    "exec chrt -f 1 workload log=log cpu=1 touch=up wait=go rounds=2 spin=done";

class SubscriberTest : public GuestTest {
 protected:
  void SetUp() override {
    GuestTest::SetUp();
    if (HasFatalFailure()) return;
    daemon_.emplace("exec taskset -c 0 auxreeld --config /dev/null --socket $PWD/socket");
    Await("socket");
  }

  std::optional<Process> daemon_;
};

TEST_F(SubscriberTest, ItGetsTheBranchesThatTheWorkloadRan) {
  Process target(
      "exec workload log=log touch=up cpu=0 rounds=3 cpu=1 rounds=3 threads=2 nap=1 rounds=4");
  Await("up");
  Run(fmt::format("auxreel stream --socket socket -p {} --itrace=be --format perf >stream.data",
                  target.pid()));
  EXPECT_THAT(PathsOf(Logged()), SizeIs(3));
  EXPECT_EQ(PathsByPerf("stream.data"), PathsOf(Logged()));
}

TEST_F(SubscriberTest, AFewBytesOfATaskThatNeverSleepsArriveWhileItRuns) {
  for (const bool cpu_wide : {false, true}) {
    Run("rm -f log up go done");
    Process target(kSpinner);
    Await("up");
    const std::string what = cpu_wide ? "-a" : fmt::format("-p {}", target.pid());
    Process subscriber(
        "exec taskset -c 0 auxreel stream --socket socket --itrace=be --format jsonl --sideband " +
        what);
    ASSERT_TRUE(WaitUntil([&] { return !subscriber.out().empty(); })) << subscriber.err();
    Touch("go");
    EXPECT_TRUE(WaitUntil([&] {
      return LinesWith(subscriber.out(), "\"branches").size() == 4 + 7;
    })) << subscriber.out();
    EXPECT_TRUE(target.Running());
    Touch("done");
    subscriber.Signal(SIGINT);
    subscriber.Wait();
  }
}

using RingTest = GuestTest;

// What makes the test above mean something.
TEST_F(RingTest, WithoutAFlushTheStandInPublishesNothingOfARunningTask) {
  Process target(kSpinner);
  Await("up");
  const auto source =
      OpenKernelSource({.pids = {target.pid()}}, {.trace_flush_interval = {}}).value();
  Touch("go");
  AwaitRounds(2);
  const std::uint64_t last_sweep = source->Status().sweeps + 20;
  std::uint64_t bytes = 0;
  for (std::uint64_t sweep = 0; sweep < last_sweep; ++sweep) {
    const Batch batch = source->Next().value().value();
    for (const AuxChunk& chunk : batch.trace) bytes += chunk.bytes.size();
  }
  Touch("done");
  EXPECT_EQ(bytes, 0U);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (const auto batch = source->Next().value()) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline) << "the source outlives its target";
    for (const AuxChunk& chunk : batch->trace) bytes += chunk.bytes.size();
  }
  EXPECT_EQ(bytes, StreamsOf(Logged())[1].size());
}

TEST_F(RingTest, BothRingsWrapManyTimes) {
  // Each burst fits, and the next waits until it has been drained.
  constexpr int kBursts = 12;
  std::string steps;
  for (int burst = 0; burst < kBursts; ++burst)
    steps += fmt::format(" spin=go{} getppid=20 rounds=7", burst);
  Process target("exec workload log=log cpu=1 loops=400 touch=up" + steps);
  Await("up");
  const auto source = OpenKernelSource({.pids = {target.pid()},
                                        .events = {{"intel_pt//u,syscalls:sys_enter_getppid"}},
                                        .per_thread = true,
                                        .aux_size = 4096,
                                        .ring_size = 8192})
                          .value();
  std::string trace;
  int samples = 0;
  for (int burst = 0; burst < kBursts; ++burst) {
    Touch(fmt::format("go{}", burst));
    AwaitRounds(7 * static_cast<std::size_t>(burst + 1));
    const std::string written = StreamsOf(Logged())[1];
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    while (trace.size() < written.size() && std::chrono::steady_clock::now() < deadline) {
      const Batch batch = source->Next().value().value();
      for (const AuxChunk& chunk : batch.trace) trace += AsText(chunk.bytes.ReadAll().value());
      for (const Record record : Records(batch.records))
        samples += record.type() == PERF_RECORD_SAMPLE;
    }
    ASSERT_EQ(trace, written);
  }
  EXPECT_GT(trace.size(), 3 * 4096U);
  EXPECT_EQ(samples, 20 * kBursts);
}

TEST_F(RingTest, WhatATargetLeavesUnreadAtItsExitIsKept) {
  Process target("exec workload log=log touch=up rounds=1 wait=go rounds=5");
  Await("up");
  Process recorder(fmt::format("exec auxreel capture -p {}", target.pid()));
  AwaitRounds(1);
  Stall(recorder);
  Touch("go");
  target.Wait();
  recorder.Signal(SIGCONT);
  EXPECT_EQ(recorder.Wait().status, 0);
  ExpectCaptureMatchesLog();
}

class AuxFullTest : public GuestTest, public testing::WithParamInterface<std::tuple<int, bool>> {};

TEST_P(AuxFullTest, ThereIsOneGapAndThenRecordingGoesOn) {
  const auto [cpu, cpu_wide] = GetParam();
  Process recorder(
      fmt::format("exec auxreel capture --aux-size 8K {} -- workload log=log cpu={} rounds=1 "
                  "wait=stalled fill "
                  "touch=full wait=going rounds=3",
                  cpu_wide ? "-a --no-code" : "", cpu));
  AwaitRounds(1);
  Stall(recorder);
  Touch("stalled");
  Await("full");
  recorder.Signal(SIGCONT);
  Touch("going");
  ASSERT_EQ(recorder.Wait().status, 0);

  std::vector<LoggedRound> rounds = Logged();
  EXPECT_EQ(StreamsIn(), StreamsOf(rounds));
  const std::string decoded = Run("auxreel decode perf.data --itrace=be --format jsonl");
  EXPECT_THAT(LinesWith(decoded, "\"gap\""), ElementsAre(HasSubstr("aux-full")));
  rounds.erase(rounds.begin(), rounds.end() - 3);
  EXPECT_THAT(LinesWith(decoded.substr(decoded.find("aux-full")), "\"branches"),
              SizeIs(PathsOf(rounds).begin()->second.size()));
}

INSTANTIATE_TEST_SUITE_P(CpuAndCpuWide, AuxFullTest,
                         testing::Combine(testing::Values(0, 1), testing::Bool()));

class RingFullTest : public GuestTest {
 protected:
  // Stalls the drain during the steps `stalled`. Returns the recording as JSON Lines.
  static std::string Record(const std::string& stalled) {
    Process recorder(
        fmt::format("exec auxreel capture -m 2 -e syscalls:sys_enter_getppid --format jsonl "
                    "--sideband -- taskset -c 1 workload "
                    "wait=go getppid=1000 {} touch=full wait=going getppid=10 wait=done",
                    stalled));
    const auto await = [&](std::string_view part) {
      EXPECT_TRUE(WaitUntil([&] { return recorder.out().find(part) != std::string::npos; }))
          << part;
    };
    await("libstdc++");
    await("libm.so");
    Stall(recorder);
    Touch("go");
    Await("full");
    const std::size_t before = recorder.out().size();
    recorder.Signal(SIGCONT);
    EXPECT_TRUE(WaitUntil([&] { return recorder.out().size() > before; }));
    Touch("going");
    await("ring-full");
    Touch("done");
    return recorder.Wait().out;
  }
};

TEST_F(RingFullTest, ReceivedPlusLostIsProduced) {
  const std::string events = Record("");
  const auto gaps = LinesWith(events, "\"gap\"");
  ASSERT_THAT(gaps, ElementsAre(HasSubstr("ring-full")));
  const std::size_t lost = std::stoul(gaps[0].substr(gaps[0].find("\"count\":") + 8));
  EXPECT_GT(lost, 800U);
  EXPECT_EQ(LinesWith(events, "\"sample\"").size() + lost, 1010U);
}

TEST_F(RingFullTest, MapsAreReadAgainSoThatLaterNamesAreRight) {
  // At random addresses, the old maps would not do for the new program.
  Run("cp /vm/bin/workload successor; echo 2 >/proc/sys/kernel/randomize_va_space");
  const std::string events = Record("exec=./successor");
  Run("echo 0 >/proc/sys/kernel/randomize_va_space");
  const auto later = LinesWith(events.substr(events.find("ring-full")), "\"sample\"");
  EXPECT_THAT(later, SizeIs(10));
  EXPECT_THAT(later,
              Each(AllOf(HasSubstr("\"comm\":\"successor\""), HasSubstr("getppid\",\"dso\""))));
}

using RefusalTest = GuestTest;

TEST_F(RefusalTest, ABusyPmuIsNamedWithItsHolder) {
  EXPECT_THAT(LinesWith(Run("auxreel doctor"), "is free"), ElementsAre(testing::StartsWith("yes")));
  Process first("exec auxreel capture -- workload log=log rounds=1 wait=never");
  AwaitRounds(1);
  for (const std::string& what : {std::string("-a"), fmt::format("-p {}", Logged()[0].tid)}) {
    const Outcome second = Shell("auxreel capture -o second.data " + what);
    EXPECT_EQ(second.status, 1);
    EXPECT_THAT(second.err, AllOf(HasSubstr("busy"), HasSubstr("Stop the other")));
  }
  EXPECT_THAT(Run("auxreel doctor"),
              AllOf(HasSubstr("busy"), HasSubstr(fmt::format("auxreel ({})", first.pid()))));
  Finish(first);
}

TEST_F(RefusalTest, ParanoidLevelThreeWantsSysAdmin) {
  const auto capture = [](std::string_view capability) {
    return Shell(
        fmt::format("{0} --inh-caps +{1} --ambient-caps +{1} /vm/bin/auxreel capture -- true",
                    kAsNobody, capability));
  };
  const Outcome refused = capture("perfmon");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, AllOf(HasSubstr("paranoid is 3"), HasSubstr("CAP_PERFMON is not enough"),
                                 HasSubstr("sysctl")));
  EXPECT_EQ(capture("sys_admin").status, 0);
  const std::string doctor = Run(fmt::format("{} /vm/bin/auxreel doctor", kAsNobody));
  EXPECT_THAT(LinesWith(doctor, "Your own"),
              ElementsAre(AllOf(testing::StartsWith("no"), HasSubstr("paranoid is 3"))));
  EXPECT_THAT(LinesWith(doctor, "Intel PT"), ElementsAre(testing::StartsWith("yes")));
}

TEST_F(RefusalTest, DefaultsFitALowLockLimitAndLargerBuffersAreExplained) {
  Run("echo 2 >/proc/sys/kernel/perf_event_paranoid");
  const std::string capture =
      fmt::format("ulimit -l 64; exec {} /vm/bin/auxreel capture", kAsNobody);
  const Outcome refused = Shell(capture + " --aux-size 32M -- true");
  EXPECT_THAT(refused.err,
              AllOf(HasSubstr("need 64 MiB of locked memory"), HasSubstr("1.07 MiB is allowed"),
                    HasSubstr("--aux-size 512K"), HasSubstr("ulimit -l")));
  EXPECT_THAT(Shell(capture + " -a -- true").err, HasSubstr("paranoid=0"));
  EXPECT_THAT(Shell(capture + " -p 1").err, HasSubstr("another user's"));

  // The second finds most of the user's pool taken.
  Process first(capture + " -o first.data -- /vm/bin/workload rounds=1 touch=up wait=never");
  Await("up");
  Run(capture + " -- /vm/bin/workload log=log rounds=3");
  Finish(first);
  Run("echo 3 >/proc/sys/kernel/perf_event_paranoid; chown root perf.data");
  ExpectCaptureMatchesLog();
}

// The stand-in traces only what it is fed, so here the self-test has a fault to find.
TEST_F(RefusalTest, TheSelfTestFailsOnAPmuThatWritesNothing) {
  const Outcome outcome = Shell("auxreel doctor --self-test");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("the intel_pt PMU"), HasSubstr("branch 1 of"),
                                 HasSubstr("decoded as nothing")));
}

}  // namespace
}  // namespace auxreel::test
