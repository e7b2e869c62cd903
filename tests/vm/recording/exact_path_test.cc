// Recordings through the kernel's own PT driver, against the true path. On any number of CPUs.

#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using testing::SizeIs;

// Threads that share CPUs, move between them and take signals, in a child that ran a new program.
constexpr std::string_view kSteps =
    "work=100 fork exec=/vm/bin/workload threads=3 signal tour=500 bursts=3";

class ExactPathTest : public GuestTest {
 protected:
  static DecodedPaths ExpectWholePathOnEveryCpu() {
    DecodedPaths decoded = ExpectWholeCapture(100 + 4 * (500 * CpuCount() + 3 * 50));
    EXPECT_THAT(decoded.by_cpu, SizeIs(CpuCount()));
    return decoded;
  }
};

TEST_F(ExactPathTest, ACommand) {
  Run(fmt::format("auxreel capture -- workload {}", kSteps));
  const DecodedPaths decoded = ExpectWholePathOnEveryCpu();

  // The first process, and then each thread of its child.
  std::vector<bool> signals;
  for (const auto& [tid, path] : decoded.by_thread) {
    signals.push_back(
        std::ranges::count(path, WorkloadFunction("handler"), &virtual_pt::PathEntry::to) > 0);
  }
  EXPECT_THAT(signals, testing::ElementsAre(false, true, true, true, true));
}

TEST_F(ExactPathTest, AProcessThatRunsAlready) {
  Process target(fmt::format("exec workload touch=up traced sleep=500 {}", kSteps));
  Await("up");
  Run(fmt::format("auxreel capture -p {}", target.pid()));
  ExpectWholePathOnEveryCpu();
}

TEST_F(ExactPathTest, AThreadWithABufferOfItsOwn) {
  Run("auxreel capture --per-thread -- workload times=3 tour=500 signal");
  EXPECT_THAT(TruePaths(), SizeIs(CpuCount()));
  EXPECT_TRUE(IsWholePath(DecodeByUs().by_cpu, TruePathAcrossCpus()));
}

TEST_F(ExactPathTest, WithCyclesAndFrequentPsbs) {
  Run(fmt::format("auxreel capture -e intel_pt/cyc,psb_period=0/u -- workload {}", kSteps));
  ExpectWholePathOnEveryCpu();
}

TEST_F(ExactPathTest, TwoAddressFilters) {
  Run(fmt::format(
      "auxreel capture -e intel_pt//u --filter 'filter step @ /vm/bin/workload, filter handler @ "
      "/vm/bin/workload' -- workload {}",
      kSteps));
  const DecodedPaths decoded = DecodeByUs();
  EXPECT_TRUE(IsWholePath(decoded.by_cpu, TruePaths()));
  EXPECT_THAT(decoded.by_cpu, SizeIs(CpuCount()));
  EXPECT_EQ(CountBranchesTo(WorkloadFunction("repeat"), decoded.by_cpu), 0);
}

}  // namespace
}  // namespace auxreel::test
