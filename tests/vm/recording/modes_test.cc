// Targets and AUX modes, through the kernel's own AUX code.

#include <sys/utsname.h>

#include <csignal>

#include "base/text.h"
#include "kernel-iface/procfs/processes.h"
#include "proto/perfdata/replay.h"
#include "tests/vm/recording/guest.h"

namespace auxreel::test {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;
using testing::SizeIs;

struct Mode {
  const char* name;
  const char* ours;
  const char* perfs;
  const char* steps = "cpu=0 rounds=3 cpu=1 rounds=4";
};

void PrintTo(const Mode& mode, std::ostream* out) { *out << mode.name; }

class ModeTest : public GuestTest, public testing::WithParamInterface<Mode> {};

TEST_P(ModeTest, OurFileHoldsTheWorkloadsBytesAndDecodesAsPerfsDoes) {
  const Mode& mode = GetParam();
  Run(fmt::format("taskset -c 0 auxreel capture {} -- workload log=log {}", mode.ours, mode.steps));
  ExpectCaptureMatchesLog(std::string_view(mode.ours).starts_with("--per-thread"));

  // With -C, perf misses the maps of a program that starts on another CPU.
  Run(fmt::format("taskset -c 1 perf record -B -N --no-bpf-event -o theirs.data {} -- workload {}",
                  mode.perfs, mode.steps));
  const Paths theirs = PathsByPerf("theirs.data");
  ASSERT_THAT(theirs, SizeIs(1));
  EXPECT_EQ(theirs.begin()->second, PathsOf(Logged()).begin()->second);
}

INSTANTIATE_TEST_SUITE_P(
    , ModeTest,
    testing::Values(
        Mode{"Default", "", "-e intel_pt//u"},
        Mode{"PerThread", "--per-thread", "--per-thread -e intel_pt//u"},
        Mode{"AllCpus", "-a --no-code", "-a -e intel_pt//u"},
        Mode{"OneCpu", "-C 1 --no-code", "-C 1 -e intel_pt//u", "cpu=0 try=3 cpu=1 rounds=3"},
        Mode{"Snapshot", "--snapshot", "-Se -e intel_pt//u"},
        Mode{"Filter",
             "-e intel_pt//u --filter 'filter round_start / round_leaf @ /vm/bin/workload'",
             "-e intel_pt//u --filter 'filter round_start / round_leaf @ /vm/bin/workload'"},
        Mode{"WithTheKernel", "-e intel_pt// --no-code", "-e intel_pt//"}),
    testing::PrintToStringParamName());

using TargetTest = GuestTest;

TEST_F(TargetTest, AProcessIsFollowedThroughThreadsForkAndExec) {
  Process target(
      "exec workload log=log touch=up rounds=1 fork rounds=1 exec=/vm/bin/workload log=log "
      "threads=3 nap=1 rounds=5");
  Await("up");
  Run(fmt::format("auxreel capture -p {}", target.pid()));
  EXPECT_THAT(PathsOf(Logged()), SizeIs(5));
  ExpectCaptureMatchesLog();
}

TEST_F(TargetTest, AThreadIsTracedAlone) {
  Process target("exec workload log=log threads=2 touch=up wait=go try=3");
  const Procfs procfs;
  ASSERT_TRUE(WaitUntil([&] { return procfs.ThreadsOf(target.pid()).size() == 3; }));
  const std::int32_t tid = procfs.ThreadsOf(target.pid()).back();
  Run(fmt::format("auxreel capture -t {} -- sh -c 'touch go; sleep 1000'", tid));
  EXPECT_THAT(PathsOf(Logged()), ElementsAre(Key(tid)));
  ExpectCaptureMatchesLog();
}

TEST_F(TargetTest, ACgroupIsTracedAndNothingOutsideIt) {
  Run("mkdir /sys/fs/cgroup/traced");
  Run("auxreel capture --cgroup /traced -- sh -c 'workload log=outside try=3; "
      "echo $$ >/sys/fs/cgroup/traced/cgroup.procs; exec workload log=log cpu=0 rounds=2 cpu=1 "
      "rounds=2'");
  EXPECT_THAT(Logged("outside"), IsEmpty());
  ExpectCaptureMatchesLog();
}

TEST_F(TargetTest, AUnitIsFollowedAcrossARestart) {
  Run("systemd-run -q --same-dir --unit traced workload log=log touch=up rounds=2 wait=never");
  Await("up");
  Process recorder("exec auxreel capture --unit traced");
  AwaitRounds(2);
  Run("systemctl restart traced");
  AwaitRounds(4);
  EXPECT_THAT(Finish(recorder).err, HasSubstr("made anew"));
  EXPECT_THAT(LinesWith(Run("auxreel decode perf.data --format jsonl"), R"("type":"gap")"),
              testing::ElementsAre(HasSubstr("overload")));
  Run("systemctl stop traced");
  EXPECT_THAT(PathsOf(Logged()), SizeIs(2));
  ExpectCaptureMatchesLog();
}

TEST_F(TargetTest, ACpuThatComesBackIsReopened) {
  Process recorder(
      "exec auxreel capture -a --no-code -- workload log=log cpu=1 rounds=2 cpu=0 touch=before "
      "wait=go cpu=1 "
      "rounds=2");
  Await("before");
  Run("cd /sys/devices/system/cpu/cpu1 && echo 0 >online && echo 1 >online");
  Touch("go");
  EXPECT_THAT(recorder.Wait().err, HasSubstr("CPU 1 came online"));
  EXPECT_THAT(LinesWith(Run("auxreel decode perf.data --format jsonl"), R"("type":"gap")"),
              testing::ElementsAre(testing::AllOf(HasSubstr("overload"), HasSubstr(R"("cpu":1)"))));
  ExpectCaptureMatchesLog();
}

TEST_F(TargetTest, ATaskIsTracedOnACpuThatWasOfflineAtTheStart) {
  Run("echo 0 >/sys/devices/system/cpu/cpu1/online");
  Run("auxreel capture -- sh -c 'echo 1 >/sys/devices/system/cpu/cpu1/online; exec workload "
      "log=log cpu=1 try=2'");
  ExpectCaptureMatchesLog();
}

using AuxTest = GuestTest;

TEST_F(AuxTest, SnapshotsAreTakenOnTheSignalAndAtExit) {
  Process recorder(
      "exec auxreel capture --snapshot --aux-size 4K -- workload log=log cpu=1 rounds=300 "
      "touch=first wait=go rounds=300");
  Await("first");
  const std::string first = StreamsOf(Logged())[1];
  const auto size = [] { return std::stoul(Run("cat perf.data* | wc -c")); };
  const std::uint64_t before = size();
  recorder.Signal(SIGUSR2);
  ASSERT_TRUE(WaitUntil([&] { return size() >= before + 4096; }));
  Touch("go");
  ASSERT_EQ(recorder.Wait().status, 0);

  const std::string all = StreamsOf(Logged())[1];
  EXPECT_EQ(StreamsIn()[1], first.substr(first.size() - 4096) + all.substr(all.size() - 4096));
  const Paths decoded = PathsByPerf();
  ASSERT_THAT(decoded, SizeIs(1));
  EXPECT_GT(decoded.begin()->second.size(), 2000U);
  EXPECT_EQ(PathsByUs(), decoded);
}

TEST_F(AuxTest, HolesAndCollisionsAreToldOnceWhileRecording) {
  const std::string told =
      Run(fmt::format("auxreel capture --no-code -- workload flags={} nap=30 rounds=3 2>&1",
                      PERF_AUX_FLAG_PARTIAL | PERF_AUX_FLAG_COLLISION));
  EXPECT_THAT(LinesWith(told, "are partial"), SizeIs(1));
  EXPECT_THAT(LinesWith(told, "collisions"), SizeIs(1));
}

TEST_F(AuxTest, SamplesCarryTheLatestTrace) {
  const std::string what =
      "--aux-sample -e '{intel_pt//u,syscalls:sys_enter_getppid}' -- workload cpu=1";
  Run(fmt::format("auxreel capture {} log=log rounds=3 getppid=1", what));
  const auto replay = ReplaySource::Open("perf.data").value();
  std::vector<std::string> traces;
  while (const auto batch = replay->Next().value()) {
    for (const Record record : Records(batch->records)) {
      if (record.type() != PERF_RECORD_SAMPLE) continue;
      traces.emplace_back(AsText(ParseSample(replay->session()->events[1].attr, record)->aux));
    }
  }
  EXPECT_THAT(traces, ElementsAre(EndsWith(StreamsOf(Logged())[1])));
  EXPECT_EQ(PathsByPerf(), PathsOf(Logged()));
  EXPECT_EQ(PathsByUs(), PathsOf(Logged()));

  Run(fmt::format("perf record -B -N --no-bpf-event -o theirs.data {} rounds=3 getppid=1", what));
  EXPECT_EQ(PathsByPerf("theirs.data").begin()->second, PathsOf(Logged()).begin()->second);
}

TEST_F(AuxTest, AFilterKeepsOtherCodeOut) {
  Run("auxreel capture -e intel_pt//u --filter 'filter main @ /vm/bin/workload' -- workload "
      "log=log try=3");
  EXPECT_THAT(Logged(), IsEmpty());

  Run("cp /vm/bin/workload /overlaid");
  const Outcome overlaid = Shell(
      "auxreel capture -e intel_pt//u --filter 'filter round_start @ /overlaid' -- /overlaid "
      "try=1");
  EXPECT_THAT(overlaid.err, HasSubstr("overlay"));
}

TEST_F(AuxTest, PebsGoesIntoTheTrace) {
  Run("auxreel capture -c 1000 -e '{intel_pt//u,standin_pebs/aux-output/u}' -- workload log=log "
      "rounds=2");
  EXPECT_THAT(Run("perf evlist -v"), HasSubstr("aux_output: 1"));
  ExpectCaptureMatchesLog();
  EXPECT_THAT(Shell("auxreel capture -e '{intel_pt//u,cs/aux-output/}' -- true").err,
              HasSubstr("cannot write the event into the trace"));
}

TEST_F(AuxTest, EventsPauseAndResumeTheTraceWhereTheKernelCan) {
  const Outcome outcome = Shell(
      "auxreel capture -e "
      "'{intel_pt/aux-action=start-paused/u,syscalls:sys_enter_getppid/aux-action=resume/,"
      "syscalls:sys_enter_getpgrp/aux-action=pause/}' -- workload log=log cpu=1 try=2 getppid=1 "
      "try=3 getpgrp=1 try=2");
  utsname names{};
  uname(&names);
  if (std::string_view(names.release).starts_with("6.1.")) {
    EXPECT_THAT(outcome.err, HasSubstr("cannot pause and resume"));
    return;
  }
  EXPECT_THAT(Logged(), SizeIs(3)) << outcome.err;
  ExpectCaptureMatchesLog();
}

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
