// Trace that is kept in part: snapshots, AUX samples, filters, and pause and resume.

#include <sys/utsname.h>

#include <algorithm>
#include <csignal>

#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::Gt;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Lt;

// One snapshot or sample follows another with a trace end, and no trace begin.
Paths WithHolesBetweenPieces(Paths paths) {
  const auto parts = [](const auto& last, const auto& next) {
    return last.to == 0 && next.from != 0;
  };
  for (auto& [cpu, path] : paths) {
    for (auto at = path.begin(); (at = std::adjacent_find(at, path.end(), parts)) != path.end();) {
      at = path.insert(at + 1, virtual_pt::kHole) + 1;
    }
  }
  return paths;
}

class AuxModeTest : public GuestTest {
 protected:
  // A piece of the true path that holds the latest branches, and not the oldest.
  static void ExpectLatest(const DecodedPaths& decoded, const Paths& truth,
                           std::size_t last_steps) {
    EXPECT_TRUE(IsPieceOfPath(WithHolesBetweenPieces(decoded.by_cpu), truth));
    EXPECT_EQ(CountBranchesTo(WorkloadFunction("last_step"), decoded.by_cpu), last_steps);
    EXPECT_THAT(CountSteps(decoded.by_cpu), AllOf(Gt(100), Lt(CountSteps(truth) / 2)));
  }
};

TEST_F(AuxModeTest, SnapshotsAreTakenOnTheSignalAndAtExit) {
  // The workload stands still at its SIGSTOP, so that its waiting does not fill the ring.
  Process recorder(
      "exec taskset -c 1 auxreel capture --snapshot --aux-size 32K --no-code -- sh -c 'echo $$ "
      ">pid; exec workload work=40000 last=3 touch=first halt work=40000 last=4'");
  Await("first");
  const auto size = [] { return std::stoul(Run("cat perf.data* | wc -c")); };
  const std::uint64_t before = size();
  recorder.Signal(SIGUSR2);
  ASSERT_TRUE(WaitUntil([&] { return size() >= before + 16384; }));
  Run("kill -CONT $(cat pid)");
  ASSERT_EQ(recorder.Wait().status, 0);

  ExpectLatest(DecodeByUs(), TruePaths(), 7);
  ExpectLatest(DecodeByPerf(), TruePaths(), 7);
}

TEST_F(AuxModeTest, SamplesCarryTheLatestTrace) {
  const std::string what =
      "--aux-sample=8192 -e '{intel_pt//u,syscalls:sys_enter_getppid}' -- workload cpu=1 "
      "work=20000 last=3 getppid=1 work=20000 last=4 getppid=1";
  Run("auxreel capture " + what);
  ExpectLatest(DecodeByUs(), TruePaths(), 7);
  ExpectLatest(DecodeByPerf(), TruePaths(), 7);

  ResetTruePath();
  Run("perf record -B -N --no-bpf-event " + what);
  ExpectLatest(DecodeByUs(), TruePaths(), 7);
}

TEST_F(AuxModeTest, AFilterKeepsOtherCodeOut) {
  Run("auxreel capture -e intel_pt//u --filter 'filter mark @ /vm/bin/workload' -- workload "
      "work=100");
  EXPECT_THAT(TruePaths(), IsEmpty());

  Run("cp /vm/bin/workload /overlaid");
  EXPECT_THAT(
      Shell("auxreel capture -e intel_pt//u --filter 'filter step @ /overlaid' -- /overlaid").err,
      HasSubstr("overlay"));
}

TEST_F(AuxModeTest, PebsGoesIntoTheTrace) {
  Run("auxreel capture -c 1000 -e '{intel_pt//u,cpu/event=0xc4,aux-output/up}' -- workload "
      "work=100");
  EXPECT_THAT(Run("perf evlist -v"), HasSubstr("aux_output: 1"));
  ExpectWholeCapture(100);
  EXPECT_THAT(Shell("auxreel capture -e '{intel_pt//u,cs/aux-output/}' -- true").err,
              HasSubstr("cannot write the event into the trace"));
}

TEST_F(AuxModeTest, EventsPauseAndResumeTheTraceWhereTheKernelCan) {
  const Outcome outcome = Shell(
      "taskset -c 1 auxreel capture -e "
      "'{intel_pt/aux-action=start-paused/u,syscalls:sys_enter_getppid/aux-action=resume/,"
      "syscalls:sys_enter_getpgrp/aux-action=pause/}' -- workload work=20 getppid=1 work=300 "
      "getpgrp=1 work=20");
  utsname names{};
  uname(&names);
  if (std::string_view(names.release).starts_with("6.1.")) {
    EXPECT_THAT(outcome.err, HasSubstr("cannot pause and resume"));
    return;
  }
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  ExpectWholeCapture(300);
}

}  // namespace
}  // namespace auxreel::test
