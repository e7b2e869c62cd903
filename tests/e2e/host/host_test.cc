// doctor, list, and recording from this machine's kernel.

#include <unistd.h>

#include <filesystem>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/file.h"
#include "tests/support/as_root.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/support/sanitized.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;

bool HasPt() { return std::filesystem::exists("/sys/bus/event_source/devices/intel_pt"); }

constexpr std::string_view kBusyShell =
    "sh -c 'i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done'";

TEST(Doctor, EveryNoHasARemedy) {
  const Outcome doctor = Shell("auxreel doctor");
  ASSERT_EQ(doctor.status, 0) << doctor.err;
  EXPECT_THAT(doctor.out, AllOf(HasSubstr(HasPt() ? "yes Intel PT" : "no  Intel PT"),
                                HasSubstr("yes Emulated PT")));
  const std::vector<std::string> lines = Lines(doctor.out + "end\n");
  for (std::size_t line = 0; line < lines.size(); ++line) {
    if (!lines[line].starts_with("no ")) continue;
    EXPECT_THAT(lines[line + 1], testing::StartsWith("    ")) << lines[line];
  }
}

TEST(Doctor, TheSelfTestPassesUnderTheEmulator) {
  if (kSanitized) GTEST_SKIP() << "it emulates auxreel itself, and Valgrind cannot run that";
  const Outcome outcome = Shell("auxreel doctor --self-test --emulate");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("yes Self-test passed +all [0-9]{5,} branches"),
                                 Not(HasSubstr("\nno "))));
}

TEST(List, ItNarrowsByKindOrName) {
  EXPECT_THAT(Shell("auxreel list software").out,
              AllOf(HasSubstr("cpu-clock"), Not(HasSubstr("mem:"))));
  EXPECT_THAT(Lines(Shell("auxreel list 'M*-faults' | grep software").out), SizeIs(4));
  EXPECT_EQ(Shell("auxreel list no-such-event").status, 1);
}

TEST(Commands, FailuresHaveTheirStatusAndOneClearMessage) {
  const TempDir dir;
  dir.Write("perf.data", "this is the previous recording, and long enough to be looked into");
  const auto expect = [&](const std::string& arguments, int status, const std::string& message) {
    const Outcome outcome = Shell(fmt::format("cd {}; auxreel {}", dir.path(), arguments));
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(message)) << arguments;
    EXPECT_EQ(CountOf(outcome.err, "auxreel: "), 1) << outcome.err;
  };
  expect("decod", 2, "Did you mean 'decode'?");
  expect("decode", 2, "FILE is missing");
  expect("decode x --fromat text", 2, "Did you mean '--format'?");
  expect("decode x --format json", 2, "Did you mean 'jsonl'?");
  expect("decode x -j", 2, "'-j' needs a value");
  expect("decode perf.data", 1, "perf.data");
  expect("decode perf.data -o perf.data", 2, "is being read");
  expect("capture --duration 5 -- true", 2, "with a unit");
  expect("capture -o missing/x.data -- touch ran", 1, "cannot write missing/x.data");
  expect("stream api --socket missing", 1, "The daemon is not running");
  EXPECT_EQ(Shell("ls " + dir.path()).out, "perf.data\n");

  expect("capture -e cpu-clock:u sh -c 'exit 7'", 7, "wrote perf.data");
  EXPECT_THAT(ReadFile(dir / "perf.data.old").value(), HasSubstr("previous"));
}

TEST(Capture, EachMistakeGetsOneMessageWithItsRemedy) {
  const TempDir dir;
  const auto expect = [&](std::string_view what, int status, const char* cause,
                          const char* remedy) {
    const Outcome outcome = Shell(fmt::format("cd {} && auxreel capture {}", dir.path(), what));
    EXPECT_EQ(outcome.status, status) << what;
    EXPECT_THAT(Lines(outcome.err), testing::ElementsAre(HasSubstr(cause), HasSubstr(remedy)));
    EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
  };
  expect("-e cpu-clok -- true", 2, "no event 'cpu-clok'", "'cpu-clock'");
  expect("-e cpu-clock -p 1073741824", 1, "no process 1073741824", "pgrep");
  expect("-e cpu-clock", 2, "nothing to record", "-p PID");
  if (!HasPt()) expect("-e intel_pt//u -- true", 1, "no Intel PT", "--emulate");
}

TEST(Capture, TheCommandIgnoresTheSignalsThatAuxreelWasToldToIgnoreAndNoOthers) {
  if (RanAgainAsRoot()) return;
  const TempDir dir;
  for (const char* how : {"-e cpu-clock:u", "--emulate"}) {
    const auto run = [&](std::string_view action, std::string_view signals) {
      return Shell(fmt::format("cd {}; ulimit -c 0; env --{}-signal=PIPE,XFSZ,INT,HUP auxreel "
                               "capture {} -- sh -c "
                               "'for s in {}; do kill -$s $$; done; echo survived'",
                               dir.path(), action, how, signals))
          .out;
    };
    EXPECT_EQ(run("ignore", "PIPE XFSZ INT HUP"), "survived\n") << how;
    for (const char* signal : {"PIPE", "XFSZ"}) EXPECT_EQ(run("default", signal), "") << how;
  }
}

TEST(Capture, WithoutPtTheDefaultIsSamplingAndSaysSo) {
  if (HasPt()) GTEST_SKIP() << "this host has PT";
  if (RanAgainAsRoot()) return;
  const TempDir dir;
  const Outcome capture =
      Shell(fmt::format("auxreel capture --aux-size 1M -o {} -- {}", dir / "x.data", kBusyShell));
  ASSERT_EQ(capture.status, 0) << capture.err;
  EXPECT_THAT(capture.err, AllOf(HasSubstr("no Intel PT"), HasSubstr("--emulate")));
  EXPECT_THAT(Shell("perf script -i " + dir / "x.data").out, HasSubstr("__libc_start"));
  EXPECT_THAT(Shell("auxreel decode " + dir / "x.data").out, HasSubstr("__libc_start"));
}

TEST(Capture, PerfReadsEveryFieldThatWeAskFor) {
  if (RanAgainAsRoot()) return;
  const TempDir dir;
  const Outcome capture =
      Shell(fmt::format("auxreel capture -o {} -e '{{page-faults,task-clock}}:S' -c 1 -g -d -W "
                        "--transaction --phys-data "
                        "--user-regs=ax,sp -I --wakeup-events 8 -- true",
                        dir / "x.data"));
  ASSERT_EQ(capture.status, 0) << capture.err;
  const Outcome script =
      Shell("perf script -F comm,event,addr,phys_addr,weight,uregs,iregs,ip,sym,dso -i " +
            dir / "x.data");
  EXPECT_THAT(script.out, AllOf(HasSubstr("page-faults"), HasSubstr("task-clock"),
                                HasSubstr("SP:0x7"), HasSubstr("R15:"), HasSubstr("ld-linux")))
      << script.err;
}

TEST(Capture, TracepointsAndPresetsOnOneCommand) {
  if (RanAgainAsRoot()) return;
  const TempDir dir;
  const Outcome outcome = Shell(fmt::format(
      "unshare -m sh -c 'mount -t tracefs none /sys/kernel/tracing; auxreel capture -o {0} --sched "
      "-e \"syscalls:sys_enter_*nanosleep\" -- sleep 0.01' && perf script --show-switch-events -i "
      "{0}",
      dir / "x.data"));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("sys_enter_clock_nanosleep"),
                                 HasSubstr("prev_comm=sleep"), HasSubstr("SWITCH IN")))
      << outcome.err;
}

}  // namespace
}  // namespace auxreel::test
