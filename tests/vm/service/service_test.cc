// The package, installed on a stock system: systemd as PID 1, and perf_event_paranoid at 3.
#include <csignal>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "proto/client/client.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kMember = "setpriv --reuid 60001 --regid 60001 --groups auxreel ";
constexpr std::string_view kTicksOfARound = " --itrace=be --format jsonl --symbol round_leaf";

// Polls slowly: under emulation, it takes the time of what it waits for.
bool Eventually(const std::function<bool()>& condition) {
  return WaitUntil([&] { return condition() || sleep(1) != 0; }, std::chrono::minutes(5));
}

bool Eventually(const std::string& command) {
  return Eventually([&] { return Shell(command).status == 0; });
}

std::vector<Value> Recordings() {
  return Client().Call({"status"}).value_or(Value{})["recordings"].items;
}

bool Subscribed(std::size_t count) {
  return Eventually([&] {
    std::size_t found = 0;
    for (const Value& item : Recordings()) {
      if (item["state"].text == "running") found += item["subscribers"].items.size();
    }
    return found == count;
  });
}

// A member's process that leaves trace once Go() is called.
class Workload {
 public:
  explicit Workload(std::string_view steps = "rounds=3")
      : process_(fmt::format("chmod 777 {0}; exec {1}/vm/bin/workload touch={0}/up wait={0}/go {2} "
                             "touch={0}/done wait={0}/never",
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

class Service : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    // The real dpkg, with a database of its own: reading the host's takes a minute here.
    Must(
        fmt::format("mkdir -p /vm/tmp/dpkg/{{info,updates}} && touch /vm/tmp/dpkg/status && "
                    "dpkg --admindir /vm/tmp/dpkg --force-depends -i {}",
                    BuildPath("auxreel_*_amd64.deb")));
  }

  void TearDown() override {
    if (HasFailure()) std::puts(Shell("journalctl -u auxreel -n 12 --no-pager").out.c_str());
  }

  static void Configure(const std::string& text) {
    Must(fmt::format("cat >/etc/auxreel/auxreel.toml <<'END'\n{}\nEND\nsystemctl reload auxreel",
                     text));
  }

  static std::string MainPid() { return Must("systemctl show -P MainPID auxreel").out; }

  static std::string MemberStream(const Workload& workload,
                                  std::string_view more = kTicksOfARound) {
    return fmt::format("exec {}/usr/bin/auxreel stream -p {} {}", kMember, workload.pid(), more);
  }
};

// Rounds of 1, 2 and 3 loops, with a call and a return in each loop.
constexpr std::size_t kSamples = 12;

std::size_t SamplesOf(const Process& client) { return CountOf(client.out(), R"("type":"sample")"); }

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
  EXPECT_EQ(SamplesOf(client), kSamples) << outcome.out;
  EXPECT_THAT(outcome.out, HasSubstr(R"({"type":"end","samples":12,"gaps":0)"));
  Must("/usr/bin/auxreel status");  // The socket starts it again.
}

TEST_F(Service, AMembersRecordingGivesWayToAConfiguredOneAndIsToldWhy) {
  const Workload workload;
  Process member(MemberStream(workload));
  ASSERT_TRUE(Subscribed(1)) << member.err();
  Configure("[recording.host]\nall_cpus = true\nevents = ['intel_pt//u']\nitrace = 'be'");
  const Outcome outcome = member.Wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("the configured recording 'host' needs Intel PT"));
  EXPECT_THAT(outcome.out, HasSubstr(R"("reason":"displaced)"));

  const Process admin("/usr/bin/auxreel stream host --format jsonl --symbol round_leaf");
  ASSERT_TRUE(Subscribed(1)) << admin.err();
  workload.Go();
  EXPECT_TRUE(WaitUntil([&] { return SamplesOf(admin) == kSamples; })) << admin.out();
  EXPECT_THAT(Shell(MemberStream(workload)).err, HasSubstr("in use by the recording 'host'"));
  Configure("");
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
  Must("systemd-run --unit api /vm/bin/workload nap=100 rounds=100000");
  Configure(
      "[recording.api]\nunit = 'api.service'\nitrace = 'c'\nduty = '300ms/400ms'\nmax_disk = '1M'\n"
      "[recording.demo]\nemulate = ['/bin/true']\n"
      "start = 'on-subscribe'");
  Must("/usr/bin/auxreel stream demo --symbol exit | grep exit");
  EXPECT_TRUE(Eventually([] { return Recordings().at(0)["stages"]["files"]["out"].number() > 0; }));
  Must("systemctl stop api; /usr/bin/auxreel stop api");
  Must("/usr/bin/auxreel decode /var/lib/auxreel/api/00000001-* | grep round_leaf");
  Configure("");
}

TEST_F(Service, TheTighterDropInWorksAtParanoidLevelTwo) {
  Must(
      "sysctl -q kernel.perf_event_paranoid=2 && "
      "install -D -m 644 -t /run/systemd/system/auxreel.service.d /usr/share/auxreel/perfmon.conf "
      "&& "
      "systemctl daemon-reload && systemctl restart auxreel");
  const Workload workload;
  const Process client(MemberStream(workload));
  ASSERT_TRUE(Subscribed(1)) << client.err();
  workload.Go();
  EXPECT_TRUE(WaitUntil([&] { return SamplesOf(client) == kSamples; })) << client.out();
  Must(
      "sysctl -q kernel.perf_event_paranoid=3 && "
      "rm /run/systemd/system/auxreel.service.d/perfmon.conf && systemctl daemon-reload && "
      "systemctl restart auxreel");
}

TEST_F(Service, TwoRecordingsOfOneTargetSharePt) {
  const Workload workload;
  Must(fmt::format("/usr/bin/auxreel start first -p {} --itrace=c", workload.pid()));
  Process first("/usr/bin/auxreel stream first --format jsonl --symbol round_leaf");
  Process second(fmt::format("/usr/bin/auxreel stream -e intel_pt//u -p {} {}", workload.pid(),
                             kTicksOfARound));
  ASSERT_TRUE(Subscribed(2)) << second.err();
  EXPECT_THAT(Must("/usr/bin/auxreel status").out, HasSubstr("shares PT with first"));
  EXPECT_THAT(Shell("/usr/bin/auxreel stream -a -e intel_pt//u --duration 1ms").err,
              HasSubstr("in use by the recording"));

  workload.Go();
  EXPECT_TRUE(WaitUntil([&] { return SamplesOf(second) == kSamples; })) << second.out();
  Must("/usr/bin/auxreel stop first");
  first.Wait();
  EXPECT_EQ(SamplesOf(first), kSamples / 2);
  EXPECT_TRUE(second.Running());
}

}  // namespace
}  // namespace auxreel::test
