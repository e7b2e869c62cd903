#include <csignal>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/file.h"
#include "tests/e2e/daemon/clients.h"
#include "tests/support/as_root.h"
#include "tests/support/kernel_addresses.h"

namespace auxreel::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;

// Numbers that need no entry in /etc/passwd.
constexpr std::string_view kMember = "setpriv --reuid 60001 --regid 60001 --groups 60010,60011 ";
constexpr std::string_view kOther = "setpriv --reuid 60002 --regid 60002 --groups 60010 ";
constexpr std::string_view kAdmin = "setpriv --reuid 60003 --regid 60003 --groups 60010,60012 ";

// A daemon run by root, in a folder where other users can reach its socket and the programs.
class Host {
 public:
  explicit Host(const std::string& config = "")
      : daemon_(dir_, config + "\n[access]\nadmins = ['60012']") {
    EXPECT_EQ(daemon_
                  .Run(fmt::format("chgrp 60010 socket && cp {} {} . && chmod 755 . auxreel ticker",
                                   BuildPath("bin/auxreel"), Ticker()))
                  .status,
              0);
  }

  [[nodiscard]] const Daemon& daemon() const { return daemon_; }

  [[nodiscard]] Outcome Auxreel(std::string_view who, const std::string& arguments) const {
    return daemon_.Run(fmt::format("{}./auxreel {}", who, arguments));
  }

  // Returns its pid once it runs under the name `comm`.
  pid_t Start(std::string_view who, const std::string& command, const std::string& comm) {
    const pid_t pid = processes_
                          .emplace_back(std::make_unique<Process>(
                              daemon_.Here(fmt::format("exec {}{}", who, command))))
                          ->pid();
    EXPECT_TRUE(
        WaitUntil([&] { return ReadFile(fmt::format("/proc/{}/comm", pid)) == comm + "\n"; }));
    return pid;
  }

  void ExpectRefusal(const std::string& arguments, const std::string& why) const {
    const Outcome outcome = Auxreel(kMember, arguments);
    EXPECT_EQ(outcome.status, 1) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(why)) << arguments;
    EXPECT_EQ(outcome.out, "");
  }

 private:
  TempDir dir_;
  Daemon daemon_;
  std::vector<std::unique_ptr<Process>> processes_;
};

TEST(Access, AMemberRecordsOnlyTheirOwnDumpableProcesses) {
  if (RanAgainAsRoot()) return;
  Host host;
  const auto stream = [](std::string_view flag, pid_t pid) {
    return fmt::format("stream -e cpu-clock --duration 10ms {} {}", flag, pid);
  };
  EXPECT_EQ(host.Auxreel(kMember, stream("-p", host.Start(kMember, "sleep 600", "sleep"))).status,
            0);

  const pid_t foreign = host.Start(kOther, "sleep 600", "sleep");
  host.ExpectRefusal(stream("-p", foreign), "another user");
  host.ExpectRefusal(stream("-t", foreign), "another user");
  EXPECT_EQ(host.Auxreel(kAdmin, stream("-p", foreign)).status, 0);

  // What a setuid program runs as, on a file system that may not allow one.
  const pid_t setuid = host.Start("setpriv --ruid 60001 --euid 60002 --regid 60001 --clear-groups ",
                                  "sleep 600", "sleep");
  host.ExpectRefusal(stream("-p", setuid), "another user");
  const pid_t secretive =
      host.Start(kMember,
                 "/usr/bin/python3 -c 'import ctypes, time; prctl = ctypes.CDLL(None).prctl; "
                 "prctl(4, 0); prctl(15, b\"secretive\"); time.sleep(600)'",
                 "secretive");
  host.ExpectRefusal(stream("-p", secretive), "not dumpable");
}

TEST(Access, AMembersRecordingEndsWhenItsTargetStopsBeingDumpable) {
  if (RanAgainAsRoot()) return;
  Host host;
  // The name that it then takes stands for a secret.
  const pid_t pid = host.Start(
      kMember,
      "/usr/bin/python3 -c 'import ctypes, signal; prctl = ctypes.CDLL(None).prctl; "
      "signal.pthread_sigmask(signal.SIG_BLOCK, [10]); prctl(15, b\"open\"); signal.sigwait([10]); "
      "prctl(4, 0); prctl(15, b\"the_secret\"); sum(range(10**11))'",
      "open");
  Process stream(host.daemon().Here(
      fmt::format("exec {}./auxreel stream -e cpu-clock --sideband -p {}", kMember, pid)));
  ASSERT_TRUE(WaitUntil([&] { return CountOf(stream.out(), "open") > 0; }));
  kill(pid, SIGUSR1);
  const Outcome outcome = stream.Wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("has stopped being dumpable"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("the_secret")));
}

TEST(Access, AChildThatIsNotAMembersIsLeftOutByName) {
  if (RanAgainAsRoot()) return;
  Host host;
  const pid_t pid =
      host.Start(kMember,
                 "/usr/bin/python3 -c 'import ctypes, os, time; prctl = ctypes.CDLL(None).prctl; "
                 "prctl(4, 0); child = os.fork(); child and prctl(4, 1); "
                 "prctl(15, b\"parent\" if child else b\"the_secret\"); time.sleep(600)'",
                 "parent");
  const Outcome outcome = host.Auxreel(
      kMember, fmt::format("stream -e cpu-clock --sideband --duration 100ms -p {}", pid));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("is left out"));
  EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr("parent"), Not(HasSubstr("the_secret"))));
}

TEST(Access, AMemberIsRefusedAllThatShowsTheKernelOrOthers) {
  if (RanAgainAsRoot()) return;
  Host host;
  const std::string own =
      fmt::format("stream --duration 10ms -p {} ", host.Start(kMember, "sleep 600", "sleep"));
  for (const char* target :
       {"-a", "-C 0", "--cgroup auxreel-test", "--unit auxreel-test.service"}) {
    host.ExpectRefusal(fmt::format("stream -e cpu-clock --duration 10ms {}", target), "only root");
  }
  for (const char* more : {"--sched", "--io", "--phys-data", "-I", "--aux-size 1G", "-j 8",
                           "-e intel_pt//u --filter 'filter main @ ticker'"}) {
    host.ExpectRefusal(own + more, "only root");
  }
  host.ExpectRefusal(own + "-e cpu-clock:k", "user space only");
  host.ExpectRefusal(own + "-e mem:0xffffffff81000000:u", "user space only");
}

TEST(Access, APidFromAnotherNamespaceIsRefused) {
  if (RanAgainAsRoot()) return;
  Host host;
  const pid_t pid = host.Start("", "sleep 600", "sleep");
  const Outcome outcome = host.Auxreel(
      "unshare --pid --fork ", fmt::format("stream -e cpu-clock --duration 10ms -p {}", pid));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("another pid namespace"));
}

TEST(Access, AMemberSeesAndStopsOnlyWhatIsTheirs) {
  if (RanAgainAsRoot()) return;
  const Process target("exec sleep 600");
  const std::string what = fmt::format("pid = {}\nevents = ['cpu-clock']\n", target.pid());
  Host host(
      fmt::format("max_recordings_per_user = 1\n[recording.open]\n{0}allow = ['60011']\n"
                  "duration = '10ms'\nstart = 'on-subscribe'\n"
                  "[recording.closed]\n{0}allow = ['60013']",
                  what));
  const std::string own =
      fmt::format(" -e cpu-clock -p {}", host.Start(kMember, "sleep 600", "sleep"));
  const std::string other =
      fmt::format(" -e cpu-clock -p {}", host.Start(kOther, "sleep 600", "sleep"));
  ASSERT_EQ(host.Auxreel(kMember, "start mine" + own).status, 0);
  ASSERT_EQ(host.Auxreel(kOther, "start theirs" + other).status, 0);

  EXPECT_EQ(host.Auxreel(kMember, "stream open").status, 0);
  host.ExpectRefusal("stream closed", "may not subscribe");
  host.ExpectRefusal("stream theirs", "may not subscribe");
  for (const std::string name : {"open", "closed", "theirs"}) {
    host.ExpectRefusal("stop " + name, "not yours");
    host.ExpectRefusal(fmt::format("start {}{}", name, own), "not yours");
  }
  host.ExpectRefusal("start second" + own, "max_recordings_per_user");
  const std::string names = "status --format json | jq -j '.recordings[].name + \" \"'";
  EXPECT_EQ(host.Auxreel(kMember, names).out, "mine ");
  EXPECT_EQ(host.Auxreel(kAdmin, names).out, "open closed mine theirs ");
  EXPECT_EQ(host.Auxreel(kMember, "stop mine").status, 0);
  EXPECT_EQ(host.Auxreel(kAdmin, "stop theirs").status, 0);
}

TEST(Access, AMembersCallChainsHoldNoKernelAddress) {
  if (RanAgainAsRoot()) return;
  Host host;
  const std::string stream =
      fmt::format("stream -e cpu-clock -g --sideband --format jsonl --duration 1s -p {}",
                  host.Start(kMember, "dd if=/dev/zero of=/dev/null bs=1", "dd"));
  EXPECT_THAT(KernelAddressesIn(host.Auxreel(kAdmin, stream).out), Contains(StartsWith("ip=")));
  const std::string own = host.Auxreel(kMember, stream).out;
  EXPECT_THAT(own, HasSubstr("\"callchain\""));
  EXPECT_THAT(own, Not(HasSubstr("kernel.kallsyms")));
  EXPECT_THAT(KernelAddressesIn(own), IsEmpty());
}

TEST(Access, APerfMapThatLinksToARootOnlyFileRevealsNothing) {
  if (RanAgainAsRoot()) return;
  Host host;
  const pid_t jit = host.Start(
      kMember,
      "/usr/bin/python3 -c 'import ctypes, mmap; m = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, 7); "
      "m.write(b\"\\xeb\\xfe\"); ctypes.CDLL(None).prctl(15, b\"jit\"); "
      "ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(m)))()'",
      "jit");
  const std::string map = fmt::format("/tmp/perf-{}.map", jit);
  ASSERT_EQ(
      host.daemon()
          .Run(fmt::format("echo '1000 7fffffff0000 the_secret' >secret && chmod 600 secret && "
                           "{}ln -s $PWD/secret {}",
                           kMember, map))
          .status,
      0);
  const std::string stream = fmt::format("stream -e cpu-clock --duration 500ms -p {}", jit);
  const Outcome closed = host.Auxreel(kMember, stream);
  const Outcome opened = host.Auxreel(std::string("chmod 644 secret; ").append(kMember), stream);
  unlink(map.c_str());
  EXPECT_THAT(closed.out, HasSubstr("jit"));
  EXPECT_THAT(closed.out + closed.err, Not(HasSubstr("the_secret")));
  EXPECT_THAT(opened.out, HasSubstr("the_secret"));
}

}  // namespace
}  // namespace auxreel::test
