// Threads, cgroups and units, and CPUs that come and go.

#include "kernel-iface/procfs/processes.h"
#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Key;

using TargetTest = GuestTest;

TEST_F(TargetTest, AThreadIsTracedAlone) {
  Process target("exec workload threads=2 wait=go work=100");
  const Procfs procfs;
  ASSERT_TRUE(WaitUntil([&] { return procfs.ThreadsOf(target.pid()).size() == 3; }));
  const std::int32_t tid = procfs.ThreadsOf(target.pid()).back();
  Run(fmt::format("auxreel capture -t {} -- workload touch=go wait=never", tid));
  EXPECT_THAT(ExpectWholeCapture(100).by_thread, ElementsAre(Key(tid)));
}

TEST_F(TargetTest, ACgroupIsTracedAndNothingOutsideIt) {
  Run("mkdir /sys/fs/cgroup/traced");
  Run("auxreel capture --cgroup /traced -- sh -c 'workload work=7; "
      "echo $$ >/sys/fs/cgroup/traced/cgroup.procs; exec workload tour=100'");

  // The shell's maps are from before it joined.
  const DecodedPaths decoded = DecodeByUs();
  EXPECT_THAT(decoded.gaps, testing::Each(Field(&Gap::cause, GapCause::kNoCode)));
  EXPECT_TRUE(HasGapAtEveryHole(decoded.by_cpu, TruePaths()));
  EXPECT_EQ(CountSteps(decoded.by_cpu), 100 * CpuCount());
}

TEST_F(TargetTest, AProcessThatIsMovedIntoACgroupHasItsCode) {
  Run("mkdir /sys/fs/cgroup/joined");
  Process target("exec workload touch=up wait=go work=100 touch=done wait=never");
  Await("up");
  Run(
      fmt::format("auxreel capture --cgroup /joined -- sh -c 'echo {} >/sys/fs/cgroup/joined/"
                  "cgroup.procs; touch go; until [ -e done ]; do sleep 0.2; done; sleep 0.2'",
                  target.pid()));
  const DecodedPaths decoded = DecodeByUs();
  EXPECT_THAT(decoded.gaps, testing::IsEmpty());
  EXPECT_EQ(CountSteps(decoded.by_cpu), 100);
}

TEST_F(TargetTest, AUnitIsFollowedAcrossARestart) {
  Run("systemd-run -q --same-dir --unit traced workload touch=up cpu=1 traced work=100 touch=done "
      "wait=never");
  Await("up");
  Process recorder("exec auxreel capture --unit traced");
  Await("done");
  Run("rm done; systemctl restart traced");
  Await("done");
  EXPECT_THAT(Finish(recorder).err, HasSubstr("made anew"));
  Run("systemctl stop traced");

  const DecodedPaths decoded = DecodeByUs();
  EXPECT_THAT(decoded.gaps, ElementsAre(Field(&Gap::cause, GapCause::kOverload)));
  EXPECT_TRUE(HasGapAtEveryHole(decoded.by_cpu, TruePaths()));
  EXPECT_EQ(CountSteps(decoded.by_cpu), 200);
}

TEST_F(TargetTest, ACpuThatComesBackIsReopened) {
  Process recorder(
      "exec taskset -c 0 auxreel capture -C 1 --no-code -- workload cpu=1 work=100 cpu=0 "
      "touch=before wait=go cpu=1 traced work=100");
  Await("before");
  SetOnline(1, false);
  SetOnline(1, true);
  Touch("go");
  EXPECT_THAT(recorder.Wait().err, HasSubstr("CPU 1 came online"));

  const DecodedPaths decoded = DecodeByUs();
  EXPECT_THAT(decoded.gaps,
              ElementsAre(AllOf(Field(&Gap::cause, GapCause::kOverload), Field(&Gap::cpu, 1))));
  EXPECT_TRUE(HasGapAtEveryHole(decoded.by_cpu, TruePaths()));
  EXPECT_EQ(CountSteps(decoded.by_cpu), 200);
}

TEST_F(TargetTest, ATaskIsTracedOnACpuThatWasOfflineAtTheStart) {
  SetOnline(1, false);
  Run("auxreel capture -- sh -c 'echo 1 >/sys/devices/system/cpu/cpu1/online; "
      "exec workload cpu=1 work=100'");
  ExpectWholeCapture(100);
}

}  // namespace
}  // namespace auxreel::test
