// What a snapshot holds of the true path, and what it says of the rest.

#include <csignal>

#include "proto/perfdata/replay.h"
#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class SnapshotTest : public GuestTest {
 protected:
  void Watch(const std::string& options) {
    notices_ = Must("auxreel watch -o kept " + options).err;
  }

  // The recorder stands still while the workload does `steps` and ends.
  void WatchLate(const std::string& options, const std::string& steps) {
    Process watch(
        fmt::format("exec auxreel watch -o kept --when call:mark {} -- workload touch=ready "
                    "wait=go {} touch=done",
                    options, steps));
    Await("ready");
    Stall(watch);
    Touch("go");
    Await("done");
    watch.Signal(SIGCONT);
    notices_ = watch.Wait().err;
  }

  static std::string File(std::size_t number) {
    return fmt::format("kept/snapshot-{:06}.data", number);
  }

  // By its function's name, since a probe's trap comes back to the entry too.
  static std::size_t CountCalls(std::size_t number, const std::string& function) {
    const std::string calls = Run("auxreel decode --itrace=c " + File(number));
    return std::ranges::count_if(LinesWith(calls, " " + function + "+0x0"), [&](const auto& line) {
      return line.find(" " + function + "+0x0", line.find("=>")) != std::string::npos;
    });
  }

  [[nodiscard]] std::string NoticeOf(std::size_t number) const {
    return LinesWith(notices_, File(number)).at(0);
  }

  std::string notices_;
};

TEST_F(SnapshotTest, HoldsEachCallOfABurst) {
  Watch("--when call:mark --window 1min -- workload times=6 mark=10");
  for (std::size_t number = 1; number <= 6; ++number) {
    EXPECT_TRUE(CountCalls(number, "mark") >= number ||
                NoticeOf(number).find("missing") != std::string::npos)
        << number << '\n'
        << notices_;
  }
}

// The rings of a cgroup have to be stopped for a copy. Its threads keep both CPUs traced.
TEST_F(SnapshotTest, TellsOfTheHoleThatAnEarlierOneLeft) {
  const std::string join =
      "mkdir -p /sys/fs/cgroup/held; echo $$ > /sys/fs/cgroup/held/cgroup.procs; ";
  const Process busy(join +
                     "nice -19 workload cpu=0 spin=done & nice -19 workload cpu=1 spin=done");
  const Process workload(join +
                         "exec workload touch=ready wait=go mark=10 wait=again mark=10 wait=never");
  Await("ready");
  Process watch("exec auxreel watch --cgroup held --window 1min --when call:mark -o kept");
  ASSERT_TRUE(Says(watch, "armed"));
  Touch("go");
  ASSERT_TRUE(Says(watch, File(1)));
  Touch("again");
  ASSERT_TRUE(Says(watch, File(2)));
  Touch("done");
  notices_ = Finish(watch).err;

  EXPECT_THAT(NoticeOf(1), Not(HasSubstr("missing")));
  EXPECT_THAT(NoticeOf(2), HasSubstr("some of it is missing"));
  EXPECT_THAT(notices_, HasSubstr("2 snapshots (1 incomplete)"));
}

TEST_F(SnapshotTest, ASlowCallIsWhole) {
  Watch("--when 'mark > 10us' -- workload sleep=600 mark=2000 sleep=300");
  EXPECT_EQ(CountCalls(1, "step"), 2000);
  EXPECT_THAT(DecodeByUs(File(1)).gaps, IsEmpty());
  EXPECT_THAT(notices_, Not(HasSubstr("missing")));
}

TEST_F(SnapshotTest, SaysHowMuchOfACallItsRingHasLost) {
  Watch("--aux-size 16K --when 'mark > 10us' -- workload cpu=0 mark=50000 sleep=300");
  EXPECT_LT(CountCalls(1, "step"), 50000);
  EXPECT_GT(TriggerOf(*ReplaySource::Open(File(1)).value())->missing_ns, 0);
  EXPECT_THAT(notices_, AllOf(HasSubstr("is missing"), HasSubstr("(1 incomplete)")));
}

TEST_F(SnapshotTest, SaysSoWhenTheCallWasOverwrittenBeforeTheCopy) {
  WatchLate("--aux-size 16K", "cpu=0 mark=1 work=50000");
  EXPECT_EQ(CountCalls(1, "mark"), 0);
  EXPECT_THAT(NoticeOf(1), HasSubstr("what fired is missing"));
  EXPECT_GE(DecodeByUs(File(1)).GapsOf(GapCause::kOverload), 1);
}

// The last PSB before the window lies in another turn of the thread, or in a process that is gone.
TEST_F(SnapshotTest, ItsRaggedStartIsAPieceOfThePath) {
  Watch(
      "--window 100ms --when signal:USR1 -- sh -c 'workload tour=100; "
      "exec workload bursts=20 sleep=700 tour=10 signal sleep=300'");
  const DecodedPaths decoded = DecodeByUs(File(1));
  EXPECT_THAT(decoded.gaps, IsEmpty());
  EXPECT_TRUE(IsPieceOfPath(decoded.by_cpu, TruePaths()));
  EXPECT_TRUE(IsPieceOfPath(DecodeByPerf(File(1)).by_cpu, TruePaths()));
}

TEST_F(SnapshotTest, AThreadThatSleptForLongerThanRecordsAreKeptIsStillKnown) {
  Watch("--when call:mark -- workload cpu=0 bursts=5 sleep=11000 mark=1 sleep=300");
  EXPECT_THAT(DecodeByUs(File(1)).gaps, IsEmpty());
  EXPECT_EQ(CountCalls(1, "mark"), 1);
}

TEST_F(SnapshotTest, HoldsItsCallWithoutTimes) {
  for (const char* options : {"", "--per-thread"}) {
    Run("rm -rf kept");
    Watch(fmt::format(
        "-e intel_pt/tsc=0/u {} --when 'mark > 10us' -- workload sleep=700 mark=100 sleep=300",
        options));
    EXPECT_EQ(CountCalls(1, "step"), 100) << options;
    EXPECT_EQ(DecodeByUs(File(1)).GapsOf(GapCause::kNoCode), 0) << options;
  }
}

// The recorder hears of the trigger only when the trace has ended.
TEST_F(SnapshotTest, HoldsACallThatEndsTheProgram) {
  WatchLate("", "mark=10");
  EXPECT_THAT(notices_, Not(HasSubstr("missing")));
  EXPECT_EQ(CountCalls(1, "step"), 10);
}

TEST_F(SnapshotTest, AChildFiresFromItsFirstCall) {
  Watch("--when 'mark > 10us' -- workload fork fork mark=100");
  EXPECT_EQ(CountCalls(1, "step"), 100);
}

}  // namespace
}  // namespace auxreel::test
