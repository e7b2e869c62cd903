// Live delivery, from the kernel's driver to a client of the daemon.

#include <csignal>

#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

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

TEST_F(SubscriberTest, ItGetsTheBranchesOfEveryThread) {
  Process target("exec workload touch=up traced sleep=500 tour=300 threads=2 bursts=4");
  Await("up");
  Run(fmt::format("auxreel stream --socket socket -p {} --itrace=be --format perf >perf.data",
                  target.pid()));
  EXPECT_THAT(ExpectWholeCapture(300 * CpuCount() + 3 * 4 * 50).by_thread, testing::SizeIs(3));
}

// The driver publishes only at a switch, or when a quarter of the ring has filled.
TEST_F(SubscriberTest, AFewBytesOfATaskThatNeverSleepsArriveWhileItRuns) {
  for (const bool cpu_wide : {false, true}) {
    Run("rm -f up go done");
    Process target("exec chrt -f 1 workload cpu=1 touch=up wait=go last=3 spin=done");
    Await("up");
    // Or else the kernel would take the CPU from it once a second. This comes before the trace,
    // since the shell's own can be more than a slow guest decodes.
    Run("taskset -pc 0 $PPID; echo -1 >/proc/sys/kernel/sched_rt_runtime_us");
    Process subscriber(fmt::format(
        "exec taskset -c 0 auxreel stream --socket socket --itrace=ce --format jsonl --sideband "
        "--symbol last_step {}",
        cpu_wide ? "-C 1" : fmt::format("-p {}", target.pid())));
    ASSERT_TRUE(WaitUntil([&] { return !subscriber.out().empty(); })) << subscriber.err();

    Touch("go");
    EXPECT_TRUE(WaitUntil([&] { return CountOf(subscriber.out(), R"(["call"])") == 3; },
                          std::chrono::seconds(30)))
        << subscriber.out();
    EXPECT_TRUE(target.Running());
    Touch("done");
    Run("taskset -pc 0-63 $PPID; echo 950000 >/proc/sys/kernel/sched_rt_runtime_us");
    subscriber.Signal(SIGINT);
    subscriber.Wait();
  }
}

}  // namespace
}  // namespace auxreel::test
