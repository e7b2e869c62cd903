// What a CPU may write beside the usual packets, and the terms that ask for it.

#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

using PacketsTest = GuestTest;

TEST_F(PacketsTest, LongTntsAndDeferredTips) {
  Configure({.long_tnts = true, .deferred_tips = true});
  Run("auxreel capture -e intel_pt/psb_period=0/u -- workload threads=1 tour=2000 signal");
  ExpectWholeCapture(2 * 2000 * CpuCount());

  // A short TNT holds six bits.
  EXPECT_GT(std::stoi(Run("auxreel dump perf.data | grep -cE 'TNT [TN]{7}'")), 100);
}

TEST_F(PacketsTest, EachOverflowIsAGapAndTheRestIsTrue) {
  Configure({.overflow_period = 5000, .overflow_length = 100});
  Run("auxreel capture -- workload tour=10000");
  const DecodedPaths decoded = DecodeByUs();
  const Paths truth = TruePaths();
  EXPECT_TRUE(HasGapAtEveryHole(decoded.by_cpu, truth));
  EXPECT_THAT(decoded.gaps, SizeIs(decoded.GapsOf(GapCause::kOverflow)));
  EXPECT_NEAR(static_cast<double>(decoded.gaps.size()),
              static_cast<double>(CountBranches(truth)) / 5100, 1 + CpuCount());
  EXPECT_GT(CountBranches(decoded.by_cpu), CountBranches(truth) * 9 / 10);
}

TEST_F(PacketsTest, PtwriteGivesItsPayloadsWithAndWithoutAFup) {
  for (const char* terms : {"ptw", "ptw,fup_on_ptw"}) {
    ResetTruePath();
    Run(fmt::format("auxreel capture -e intel_pt/{}/u -- workload work=9 ptwrite=7 work=9", terms));
    ExpectWholeCapture(18);
    EXPECT_THAT(
        LinesWith(Run("auxreel decode --itrace=w --format jsonl perf.data"), "payload"),
        ElementsAre(HasSubstr(R"("payload":"0x7")"), HasSubstr(R"("payload":"0x700000007")")))
        << terms;
  }
}

TEST_F(PacketsTest, WithoutReturnCompressionOrTimes) {
  Run("auxreel capture --per-thread -e intel_pt/noretcomp,tsc=0,mtc=0/u -- workload tour=500");
  EXPECT_TRUE(IsWholePath(DecodeByUs().by_cpu, TruePathAcrossCpus()));
}

TEST_F(PacketsTest, TheSelfTestPassesAndFailsOnACpuThatLosesBranches) {
  EXPECT_THAT(Run("auxreel doctor --self-test"), HasSubstr("the intel_pt PMU"));

  Configure({.overflow_period = 20'000, .overflow_length = 1000});
  const Outcome outcome = Shell("auxreel doctor --self-test");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("overflow"), HasSubstr("but was decoded as")));
}

}  // namespace
}  // namespace auxreel::test
