// The main job: the packaged daemon records through the kernel's PT driver and decodes live, and a
// client of its socket gets the branches.

#include "tests/vm/service/service.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

// The true path has only what the CPU traced. Where a thread goes on elsewhere than it was
// interrupted, or than after its SYSCALL, it may have run untraced.
std::size_t CountJumpsWhileUntraced(const Path& path) {
  constexpr std::uint64_t kSyscallSize = 2;
  std::size_t count = 0;
  for (std::size_t at = 1; at < path.size(); ++at) {
    if (path[at].from != 0) continue;
    const std::uint64_t distance = path[at].to - path[at - 1].from;
    if (path[at - 1].to != 0 || (distance != 0 && distance != kSyscallSize)) ++count;
  }
  return count;
}

TEST_F(Service, AClientGetsTheTruePathOfARealProgram) {
  Run("mkfifo -m 666 input");
  Process program(fmt::format("exec {} sort -n -o sorted input", kMember));
  ASSERT_TRUE(Eventually(fmt::format("grep -q wait_for_partner /proc/{}/wchan", program.pid())));
  Process client(fmt::format(
      "exec {} /usr/bin/auxreel stream -p {} -e intel_pt//u --itrace=be --format perf >stream.data",
      kMember, program.pid()));
  ASSERT_TRUE(Subscribed(1)) << client.err();

  // It is live: branches come while the program waits for the rest of its input.
  Process writer("{ seq 1000 -1 501; workload wait=go; seq 500; } >input");
  EXPECT_TRUE(Eventually([] { return Recordings().at(0)["samples"].number() > 10; }));
  EXPECT_TRUE(program.Running());
  Touch("go");
  const Outcome outcome = client.Wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  Run("seq 1000 | cmp - sorted");

  const Paths truth = TruePaths();
  const DecodedPaths streamed = DecodeByUs("stream.data");
  EXPECT_GT(CountBranches(truth), 100'000);
  EXPECT_THAT(streamed.gaps, IsEmpty());
  EXPECT_TRUE(IsWholePath(streamed.by_cpu, truth));
  EXPECT_EQ(CountJumpsWhileUntraced(streamed.by_thread.at(program.pid())), 0);
  EXPECT_TRUE(IsWholePath(DecodeByPerf("stream.data").by_cpu, truth));
}

TEST_F(Service, AThreadThatNeverSleepsIsDeliveredWithoutAHole) {
  Process target(
      fmt::format("exec {} /vm/bin/workload cpu=1 touch=up wait=go until=done work=20 "
                  "churn",
                  kMember));
  Await("up");
  Process client(
      fmt::format("exec {} /usr/bin/auxreel stream -p {} --itrace=be --format perf >stream.data",
                  kMember, target.pid()));
  ASSERT_TRUE(Subscribed(1)) << client.err();
  Touch("go");
  EXPECT_TRUE(Eventually([] { return Recordings().at(0)["samples"].number() > 30'000; }));
  Touch("done");
  EXPECT_EQ(client.Wait().status, 0) << client.err();

  const DecodedPaths streamed = DecodeByUs("stream.data");
  EXPECT_TRUE(IsWholePath(streamed.by_cpu, TruePaths()));
  EXPECT_EQ(CountJumpsWhileUntraced(streamed.by_thread.at(target.pid())), 0);
}

TEST_F(Service, KernelTraceIsRefusedWithARemedyThatGivesTheTruePath) {
  Process target("exec workload touch=up traced sleep=300 work=100 getppid=5 signal");
  Await("up");
  const std::string stream = fmt::format(
      "/usr/bin/auxreel stream -p {} -e intel_pt//uk --itrace=be --format perf >perf.data",
      target.pid());
  const Outcome refused = Shell(stream);
  EXPECT_EQ(refused.status, 1);
  ASSERT_THAT(refused.err, AllOf(HasSubstr("/proc/kcore"), HasSubstr("trace-kernel.conf")));

  UseDropIn("trace-kernel.conf");
  Run(stream);
  ExpectWholeCapture(100);
  EXPECT_THAT(Run("/usr/bin/auxreel decode perf.data --symbol '*sys_getppid'"),
              AllOf(HasSubstr("sys_getppid"), HasSubstr("do_syscall_64")));
}

}  // namespace
}  // namespace auxreel::test
