// What the kernel refuses, and what the user is told of it.

#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kAsNobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";

using RefusalTest = GuestTest;

TEST_F(RefusalTest, ABusyPmuIsNamedWithItsHolder) {
  EXPECT_THAT(LinesWith(Run("auxreel doctor"), "is free"), ElementsAre(testing::StartsWith("yes")));
  Process first("exec auxreel capture -- sh -c 'echo $$ >pid; exec workload touch=up wait=never'");
  Await("up");
  for (const std::string what : {"-a", "-p $(cat pid)"}) {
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
  Process first(capture + " -o first.data -- /vm/bin/workload touch=up halt");
  Await("up");
  Run(capture + " -- /vm/bin/workload work=100");
  Run("echo 3 >/proc/sys/kernel/perf_event_paranoid; chown root perf.data");
  const Paths decoded = DecodeByUs().by_cpu;
  EXPECT_TRUE(IsPieceOfPath(decoded, TruePaths()));  // That has the first's too.
  EXPECT_EQ(CountSteps(decoded), 100);
}

}  // namespace
}  // namespace auxreel::test
