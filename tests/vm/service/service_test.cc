// The package: its units, its sandbox, and who may do what through it.

#include "tests/vm/service/service.h"

#include <csignal>
#include <filesystem>

namespace auxreel::test {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kLastSteps = " --itrace=be --format jsonl --symbol last_step";
constexpr std::size_t kCalls = 6;

// A member's process that calls last_step() once Go() is called.
class Workload {
 public:
  explicit Workload(std::string_view steps = "last=6 touch=done halt")
      : process_(fmt::format("cd {}; chmod 777 .; exec {}/vm/bin/workload touch=up wait=go {}",
                             dir_.path(), kMember, steps)) {
    EXPECT_TRUE(WaitUntil([&] { return std::filesystem::exists(dir_ / "up"); }));
  }

  [[nodiscard]] pid_t pid() const { return process_.pid(); }

  void Go() const {
    dir_.Write("go", "");
    EXPECT_TRUE(WaitUntil([&] { return std::filesystem::exists(dir_ / "done"); }));
  }

 private:
  TempDir dir_;
  Process process_;
};

// For a subscriber who joins a trace that runs, and so starts at its next PSB.
constexpr std::string_view kOverAndOver = "until=never work=300 last=6 touch=done sleep=50";

std::string MainPid() { return Must("systemctl show -P MainPID auxreel").out; }

std::string MemberStream(const Workload& workload, std::string_view more = kLastSteps) {
  return fmt::format("exec {}/usr/bin/auxreel stream -p {} {}", kMember, workload.pid(), more);
}

std::size_t CallsOf(const Process& client) { return CountOf(client.out(), R"(["call"])"); }
std::size_t ReturnsOf(const Process& client) { return CountOf(client.out(), R"(["return"])"); }

TEST_F(Service, TheUnitsAreCleanAndHardened) {
  EXPECT_EQ(Must("cat /proc/sys/kernel/perf_event_paranoid").out, "3\n");
  EXPECT_EQ(Must("systemd-analyze verify --man=no --recursive-errors=no auxreel.service "
                 "auxreel.socket 2>&1")
                .out,
            "");
  std::puts(
      Must("systemd-analyze security --threshold=30 auxreel.service | tail -n 1").out.c_str());
  EXPECT_EQ(Must("stat -c '%a %U:%G' /run/auxreel/auxreel.sock").out, "660 root:auxreel\n");
  EXPECT_THAT(
      Shell("setpriv --reuid 60002 --regid 60002 --clear-groups /usr/bin/auxreel status").err,
      HasSubstr("Join the socket's group"));
  EXPECT_TRUE(Eventually("journalctl -u auxreel _TRANSPORT=journal | grep 'socket from systemd'"));
}

TEST_F(Service, AMemberStreamsTheirOwnTraceAndStoppingDeliversTheTail) {
  const Workload workload;
  Process client(MemberStream(workload));
  ASSERT_TRUE(Subscribed(1)) << client.err();
  workload.Go();
  Must("systemctl stop auxreel.service");
  const Outcome outcome = client.Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(CallsOf(client), kCalls) << outcome.out;
  EXPECT_EQ(ReturnsOf(client), kCalls);
  EXPECT_THAT(outcome.out, HasSubstr(fmt::format(R"({{"type":"end","samples":{},"gaps":0)",
                                                 CountOf(outcome.out, R"("type":"sample")"))));
  Must("/usr/bin/auxreel status");  // The socket starts it again.
}

TEST_F(Service, AMembersRecordingGivesWayToAConfiguredOneAndIsToldWhy) {
  const Workload workload(kOverAndOver);
  Process member(MemberStream(workload));
  ASSERT_TRUE(Subscribed(1)) << member.err();
  WriteConfig("[recording.host]\nall_cpus = true\nevents = ['intel_pt//u']\nitrace = 'be'");
  const Outcome outcome = member.Wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("the configured recording 'host' needs Intel PT"));
  EXPECT_THAT(outcome.out, HasSubstr(R"("reason":"displaced)"));

  const Process admin("/usr/bin/auxreel stream host --format jsonl --symbol last_step");
  ASSERT_TRUE(Subscribed(1)) << admin.err();
  workload.Go();
  EXPECT_TRUE(Eventually([&] { return CallsOf(admin) >= kCalls; })) << admin.out();
  EXPECT_THAT(Shell(MemberStream(workload)).err, HasSubstr("in use by the recording 'host'"));
  WriteConfig("");
}

TEST_F(Service, AKillAndAHangAreEachFollowedByARestart) {
  Must(
      "mkdir -p /run/systemd/system/auxreel.service.d && "
      "printf '[Service]\\nWatchdogSec=15\\nTimeoutAbortSec=1\\n' "
      ">/run/systemd/system/auxreel.service.d/quick.conf && systemctl daemon-reload");
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const std::string before = MainPid();
    ASSERT_GT(std::stoi(before), 1);
    kill(std::stoi(before), signal);
    EXPECT_TRUE(Eventually([&] { return MainPid() != before; }));
    EXPECT_TRUE(Eventually("systemctl is-active auxreel && /usr/bin/auxreel status"));
  }
  Must("journalctl -u auxreel | grep -i 'watchdog timeout'");
  Must(
      "rm /run/systemd/system/auxreel.service.d/quick.conf && systemctl daemon-reload && "
      "systemctl restart auxreel");
}

TEST_F(Service, AMemberIsRefusedKernelTraceTracepointsAndASetuidProgram) {
  const Workload workload;
  for (const char* event :
       {"intel_pt//k", "intel_pt//uk", "sched:sched_switch", "raw_syscalls:*"}) {
    const Outcome outcome =
        Shell(MemberStream(workload, fmt::format("--duration 1ms -e '{}'", event)));
    EXPECT_EQ(outcome.status, 1) << event;
    EXPECT_THAT(outcome.err, HasSubstr("user space only")) << event;
  }
  Must("install -m 4755 /bin/sleep /vm/bin/setuid_sleep");
  const Process setuid(fmt::format("exec {}/vm/bin/setuid_sleep 600", kMember));
  ASSERT_TRUE(Eventually(fmt::format("grep -P 'Uid:\\t60001\\t0' /proc/{}/status", setuid.pid())));
  EXPECT_THAT(Shell(fmt::format("{}/usr/bin/auxreel stream -p {}", kMember, setuid.pid())).err,
              HasSubstr("you may not record"));
}

TEST_F(Service, AnAdminRecordsTracepointsAndTheKernelByName) {
  EXPECT_THAT(Must("/usr/bin/auxreel stream -a -e sched:sched_switch -g --duration 300ms").out,
              testing::AllOf(HasSubstr("next_comm="), HasSubstr("__schedule")));
}

TEST_F(Service, AUnitIsTracedAndAProgramEmulatedFromInsideTheSandbox) {
  Must("systemd-run --unit api /vm/bin/workload until=/never work=3000 last=1 sleep=50");
  WriteConfig(
      "[recording.api]\nunit = 'api.service'\nitrace = 'c'\nduty = '300ms/400ms'\nmax_disk = '1M'\n"
      "[recording.demo]\nemulate = ['/usr/bin/id']\n"
      "start = 'on-subscribe'");
  Must("/usr/bin/auxreel stream demo --symbol exit | grep exit");
  EXPECT_TRUE(Eventually("journalctl -u auxreel | grep 'uid=[0-9]*(auxreel-emulate)'"));
  EXPECT_TRUE(Eventually([] { return Recordings().at(0)["stages"]["files"]["out"].number() > 0; }));
  Must("systemctl stop api; /usr/bin/auxreel stop api");
  Must("/usr/bin/auxreel decode /var/lib/auxreel/api/00000001-* | grep step");
  WriteConfig("");
}

TEST_F(Service, ATriggerProbesAFunctionFromInsideTheSandbox) {
  const Workload workload("mark=100 touch=done halt");
  WriteConfig(fmt::format("[recording.marks]\npid = {}\nwhen = ['call:mark']", workload.pid()));
  ASSERT_TRUE(Eventually("/usr/bin/auxreel status | grep -w armed"));
  workload.Go();
  EXPECT_TRUE(Eventually("test -e /var/lib/auxreel/marks/snapshot-000001.data"));
  // The probed instruction ran from a copy, which the decoder shows at the original's address.
  DecodedPaths decoded = DecodeByUs("/var/lib/auxreel/marks/snapshot-000001.data");
  for (auto& [cpu, path] : decoded.by_cpu) {
    const auto probe =
        std::ranges::find(path, WorkloadFunction("mark"), &virtual_pt::PathEntry::to);
    if (probe != path.end()) path.erase(probe + 1, path.end());
  }
  EXPECT_EQ(CountBranchesTo(WorkloadFunction("mark"), decoded.by_cpu), 1);
  EXPECT_TRUE(IsPieceOfPath(decoded.by_cpu, TruePaths()));
  WriteConfig("");
}

TEST_F(Service, TheTighterDropInWorksAtParanoidLevelTwo) {
  Must("sysctl -q kernel.perf_event_paranoid=2");
  UseDropIn("perfmon.conf");
  const Workload workload;
  const Process client(MemberStream(workload));
  ASSERT_TRUE(Subscribed(1)) << client.err();
  workload.Go();
  EXPECT_TRUE(WaitUntil([&] { return CallsOf(client) == kCalls; })) << client.out();
  Must("sysctl -q kernel.perf_event_paranoid=3");
}

TEST_F(Service, TwoRecordingsOfOneTargetSharePt) {
  const Workload workload(kOverAndOver);
  Must(fmt::format("/usr/bin/auxreel start first -p {} --itrace=c", workload.pid()));
  Process first("/usr/bin/auxreel stream first --format jsonl --symbol last_step");
  Process second(
      fmt::format("/usr/bin/auxreel stream -e intel_pt//u -p {} {}", workload.pid(), kLastSteps));
  ASSERT_TRUE(Subscribed(2)) << second.err();
  EXPECT_THAT(Must("/usr/bin/auxreel status").out, HasSubstr("shares PT with first"));
  EXPECT_THAT(Shell("/usr/bin/auxreel stream -a -e intel_pt//u --duration 1ms").err,
              HasSubstr("in use by the recording"));

  workload.Go();
  EXPECT_TRUE(WaitUntil([&] { return ReturnsOf(second) >= kCalls; })) << second.out();
  Must("/usr/bin/auxreel stop first");
  first.Wait();
  EXPECT_GE(CallsOf(first), kCalls);
  EXPECT_EQ(ReturnsOf(first), 0);
  EXPECT_TRUE(second.Running());
}

}  // namespace
}  // namespace auxreel::test
