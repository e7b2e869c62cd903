// The kernel's two rings, as they wrap and fill.

#include <csignal>

#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

using RingTest = GuestTest;

TEST_F(RingTest, BothRingsWrapManyTimes) {
  // The recorder shares the CPU and comes first, so it drains whenever the kernel wakes it.
  Run("taskset -c 1 chrt -f 2 auxreel capture --no-code --aux-size 64K -m 4 -e "
      "intel_pt//u,syscalls:sys_enter_getppid -- chrt -o 0 workload times=100 work=1000 getppid=8 "
      "sleep=10");
  ExpectWholeCapture(100 * 1000);
  EXPECT_THAT(LinesWith(Run("auxreel decode --itrace=e perf.data"), "sys_enter_getppid"),
              SizeIs(100 * 8));
}

TEST_F(RingTest, WhatATargetLeavesUnreadAtItsExitIsKept) {
  Process target("exec workload touch=up traced touch=traced wait=go work=500");
  Await("up");
  Process recorder(fmt::format("exec auxreel capture -p {}", target.pid()));
  Await("traced");
  Stall(recorder);
  Touch("go");
  target.Wait();
  recorder.Signal(SIGCONT);
  EXPECT_EQ(recorder.Wait().status, 0);
  ExpectWholeCapture(500);
}

class AuxFullTest : public GuestTest, public testing::WithParamInterface<std::tuple<int, bool>> {};

TEST_P(AuxFullTest, ThereIsAGapAndThenRecordingGoesOn) {
  const auto [cpu, cpu_wide] = GetParam();
  Run(
      fmt::format("taskset -c {} auxreel capture --aux-size 128K --no-code {} -- workload cpu={} "
                  "stop sleep=50 work=60000 cont sleep=500 traced last=7",
                  1 - cpu, cpu_wide ? fmt::format("-C {}", cpu) : "", cpu));
  const DecodedPaths decoded = DecodeByUs();
  EXPECT_TRUE(HasGapAtEveryHole(decoded.by_cpu, TruePaths()));
  EXPECT_THAT(decoded.gaps, AllOf(testing::Not(testing::IsEmpty()),
                                  Each(testing::Field(&Gap::cause, GapCause::kAuxFull))));
  EXPECT_EQ(CountBranchesTo(WorkloadFunction("last_step"), decoded.by_cpu), 7);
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
                    "touch=up wait=go getppid=1000 {} touch=full wait=going getppid=10 wait=done",
                    stalled));
    const auto await = [&](std::string_view part) {
      EXPECT_TRUE(WaitUntil([&] { return recorder.out().find(part) != std::string::npos; }))
          << part;
    };
    Await("up");
    await("/vm/bin/workload");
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

}  // namespace
}  // namespace auxreel::test
