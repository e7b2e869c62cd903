// Events beside the trace, which only root can record.

#include "base/text.h"
#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

using EventTest = GuestTest;

TEST_F(EventTest, TracepointsTakeWildcardsAndFilters) {
  Run("auxreel capture -e 'syscalls:sys_e*_getppid' -e raw_syscalls:sys_enter --filter 'id == 111' "
      "-- workload getppid=3 getpgrp=2");
  const std::string script = Run("perf script");
  EXPECT_THAT(LinesWith(script, "sys_enter_getppid"), SizeIs(3));
  EXPECT_THAT(LinesWith(script, "sys_exit_getppid"), SizeIs(3));
  EXPECT_THAT(LinesWith(script, "NR 111"), SizeIs(2));
  EXPECT_THAT(Lines(script), SizeIs(8));
  EXPECT_THAT(Shell("auxreel capture -e sched:sched_switch --filter 'nonsense' -- true").err,
              HasSubstr("sched_switch/format"));
}

TEST_F(EventTest, ThePresetsFeedPerfTimechartAndLeaveTheRecorderOut) {
  Run("auxreel capture -a --no-code --sched --power -- sleep 0.2");
  const std::string script = Run("perf script");
  for (const char* event : {"sched:sched_switch", "sched:sched_wakeup", "power:cpu_idle"}) {
    EXPECT_THAT(script, HasSubstr(event));
  }
  EXPECT_THAT(Run("perf timechart >/dev/null && cat output.svg"), HasSubstr("sleep"));

  Run("auxreel capture -a --no-code --io -- sh -c 'sleep 0.1; exec cat /etc/passwd'");
  const std::string io = Run("perf script -F comm,event");
  EXPECT_THAT(LinesWith(io, " cat "), testing::Contains(HasSubstr("sys_exit_read")));
  EXPECT_THAT(LinesWith(io, "auxreel-drain"), IsEmpty());
}

TEST_F(EventTest, BpfProgramsThatAreLoadedAlreadyAreAnnounced) {
  Run("systemd-run -q --unit fenced -p IPAddressDeny=any sleep 1000");
  Run("auxreel capture --no-code -e cpu-clock -- true");
  const std::string symbols = Run("grep -F '[bpf]' /proc/kallsyms | grep -m1 bpf_prog_ || true");
  const auto fields = Split(symbols, ' ');
  ASSERT_THAT(fields, SizeIs(3));
  EXPECT_THAT(LinesWith(Run("perf script --show-bpf-events"), fields[0]),
              testing::Contains(HasSubstr(std::string(fields[2].substr(0, 25)))));
  Run("systemctl stop fenced");
}

TEST_F(EventTest, KernelSamplesHaveNames) {
  Run("auxreel capture -a --no-code -e sched:sched_switch -g -- sleep 0.01");
  EXPECT_THAT(Run("perf script"), HasSubstr("do_nanosleep"));
  EXPECT_THAT(Run("auxreel decode perf.data"), HasSubstr("do_nanosleep"));
}

}  // namespace
}  // namespace auxreel::test
