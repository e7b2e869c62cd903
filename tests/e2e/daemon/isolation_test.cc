// Workers as processes: what they are left with, and what becomes of everybody when one dies.
#include <csignal>
#include <future>
#include <list>
#include <random>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/check.h"
#include "base/file.h"
#include "tests/e2e/daemon/clients.h"
#include "tests/support/as_root.h"
#include "tests/support/sanitized.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

pid_t WorkerOf(const Daemon& daemon, std::string_view recording) {
  pid_t worker = 0;
  EXPECT_TRUE(WaitUntil([&] {
    const Value status = daemon.StatusOf(recording);
    worker = static_cast<pid_t>(status["worker_pid"].number());
    return status["state"].text == "running" && worker != 0;
  }));
  AUXREEL_CHECK(worker > 0);
  return worker;
}

std::string Subscription(std::string_view recording, std::string_view more = "") {
  return fmt::format(R"({{"version":1,"method":"subscribe","parameters":{{"recording":"{}"{}}}}})"
                     "\n",
                     recording, more);
}

class Workers : public ::testing::Test {
 protected:
  [[nodiscard]] std::string Sampled(std::string_view name, std::string_view more = "") const {
    return fmt::format("[recording.{}]\npid = {}\nevents = 'cpu-clock:u'\n{}\n", name,
                       target_.pid(), more);
  }

  static std::string Holdings(const Daemon& daemon) {
    return Shell(fmt::format("ls /proc/{0}/fd | wc -l; grep -c SYSV /proc/{0}/maps; pgrep -cP {0}",
                             daemon.process().pid()))
        .out;
  }

  TempDir dir_;
  Process target_{"exec sleep 600"};
};

TEST_F(Workers, HaveNoRightsAndNothingOfTheDaemonsOrOfAnothers) {
  const Daemon daemon(dir_, Sampled("a") + Sampled("b"), "export SECRET=x");
  const pid_t worker = WorkerOf(daemon, "b");
  EXPECT_NE(worker, WorkerOf(daemon, "a"));
  EXPECT_THAT(ReadFile(fmt::format("/proc/{}/status", worker)).value(),
              AllOf(ContainsRegex("CapInh:\t0+\n"), ContainsRegex("CapPrm:\t0+\n"),
                    ContainsRegex("CapEff:\t0+\n"), ContainsRegex("CapAmb:\t0+\n"),
                    HasSubstr("NoNewPrivs:\t1\n"), HasSubstr("Seccomp:\t2\n")));
  const std::string held = Must(fmt::format("cd /proc/{}; ls -l fd; cat maps environ", worker)).out;
  EXPECT_THAT(held, AllOf(Not(HasSubstr("perf_event")), Not(HasSubstr("SECRET"))));
  EXPECT_EQ(CountOf(held, "socket:"), 2) << "its own, which is its standard error too";
  EXPECT_EQ(CountOf(held, "SYSV"), 1);
}

TEST_F(Workers, OneThatDiesEndsItsStreamsInEveryFormatAndIsStartedAgain) {
  const Daemon daemon(dir_, Sampled("a"));
  const pid_t worker = WorkerOf(daemon, "a");
  Process lines(daemon.Here("auxreel stream a --format jsonl -z | zstd -dc"));
  Process file(daemon.Here("auxreel stream a --format perf -o a.data"));
  RawClient raw(daemon, Subscription("a", R"(,"sideband":true)"));
  ASSERT_TRUE(daemon.HasSubscribers("a", 3));
  RawClient last(daemon, Subscription("a"));
  last.ReadSome(1024, std::chrono::seconds(60));  // Those before it have had their replies too.
  kill(worker, SIGKILL);

  const std::string why = "its worker was killed by signal 9";
  EXPECT_THAT(TallyOf(raw.ReadToEnd()).end["reason"].text, HasSubstr(why));
  for (Process* client : {&lines, &file}) {
    EXPECT_EQ(client->Wait().status, 1);
    EXPECT_THAT(client->err(), AllOf(HasSubstr(why), HasSubstr("1 overload gap")));
  }
  EXPECT_THAT(TallyOf(lines.out()).end["reason"].text, HasSubstr(why));
  EXPECT_EQ(daemon.Run("auxreel decode a.data && perf script -i a.data").status, 0);
  EXPECT_THAT(daemon.process().err(), HasSubstr("a: failed: " + why));
  EXPECT_NE(WorkerOf(daemon, "a"), worker);
}

TEST_F(Workers, OneThatHangsIsKilledAndStatusSaysWhy) {
  const Daemon daemon(dir_, "worker_timeout = '1s'");
  Must(daemon.Here(fmt::format("auxreel start a -e cpu-clock:u -p {}", target_.pid())));
  kill(WorkerOf(daemon, "a"), SIGSTOP);
  ASSERT_TRUE(daemon.Reaches("a", "failed"));
  EXPECT_THAT(daemon.Run("auxreel status").out,
              HasSubstr("a: its worker made no progress for 1 s"));
}

TEST_F(Workers, StopAndSigtermTakeEffectOnOneThatHangs) {
  const Daemon daemon(dir_, "worker_timeout = '4s'\n" + Sampled("a") + Sampled("b"));
  kill(WorkerOf(daemon, "a"), SIGSTOP);
  EXPECT_EQ(daemon.Run("auxreel stop a").status, 0);
  EXPECT_EQ(daemon.StatusOf("a")["state"].text, "stopped");

  const pid_t worker = WorkerOf(daemon, "b");
  kill(worker, SIGSTOP);
  daemon.process().Signal(SIGTERM);
  EXPECT_EQ(daemon.process().Wait().status, 0);
  EXPECT_NE(kill(worker, 0), 0);
}

TEST_F(Workers, DieWithTheDaemon) {
  const Daemon daemon(dir_, Sampled("a"));
  const pid_t worker = WorkerOf(daemon, "a");
  kill(worker, SIGSTOP);  // It would not see its socket close.
  daemon.process().Signal(SIGKILL);
  EXPECT_TRUE(WaitUntil(
      [&] { return Shell(fmt::format("ps -o stat= {} | grep -v Z", worker)).out.empty(); }));
}

TEST_F(Workers, AHundredThatAreKilledOrStoppedCostABystanderNothing) {
  constexpr int kRounds = 10;
  constexpr int kVictims = 10;
  constexpr unsigned kTicks = 50;
  Must(fmt::format("auxreel capture --emulate -o {} -- {} 20000", dir_ / "old.data", Ticker()));
  Gate gate(dir_);
  std::string config =
      "max_memory = '4G'\n"  // For a sanitizer's own.
      "subscriber_buffer = '64K'\nworker_timeout = '2s'\n" +
      EmulatedTicks(kTicks);
  for (int i = 0; i < kVictims; ++i) {
    config += i % 2 == 0 ? fmt::format("\n[recording.v{}]\nreplay = 'old.data'\n", i)
                         : Sampled(fmt::format("v{}", i), "start = 'on-subscribe'");
  }
  const Daemon daemon(dir_, config);
  RawClient bystander(daemon, kSubscribeToTicks);
  gate.Open();
  ASSERT_TRUE(WaitUntil(
      [&] { return !bystander.ReadSome() || TallyOf(bystander.text()).samples == 2 * kTicks; }));
  const std::string before = Holdings(daemon);

  std::future<void> heard = std::async(std::launch::async, [&] { bystander.ReadToEnd(); });
  std::mt19937 random(17);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  for (int round = 0; round < kRounds; ++round) {
    std::list<RawClient> victims;
    for (int i = 0; i < kVictims; ++i) {
      const std::string name = fmt::format("v{}", i);
      RawClient& victim = victims.emplace_back(daemon, Subscription(name));
      pid_t worker = 0;
      ASSERT_TRUE(WaitUntil([&] {
        return (worker = static_cast<pid_t>(daemon.StatusOf(name)["worker_pid"].number())) != 0;
      })) << daemon.Run("auxreel status").out;
      for (auto reads = random() % 8; reads > 0; --reads) {
        victim.ReadSome(1 << 16, std::chrono::milliseconds(random() % 10));
      }
      // A stopped one takes seconds to be found out, so those all come in two rounds.
      kill(worker, round % 5 == 0 ? SIGSTOP : SIGKILL);
      gate.Open();
    }
    for (RawClient& victim : victims) {
      const Tally tally = TallyOf(victim.ReadToEnd());
      if (tally.end.null()) {
        EXPECT_THAT(victim.text(), AllOf(HasSubstr("its worker"), testing::StartsWith("{\"error")));
        continue;
      }
      EXPECT_THAT(tally.end["reason"].text, HasSubstr("its worker"));
      EXPECT_EQ(tally.end["samples"].number(), tally.samples);
    }
  }
  EXPECT_TRUE(WaitUntil([&] { return Holdings(daemon) == before; })) << Holdings(daemon) << before;
  gate.Close();
  heard.wait();
  const Tally tally = TallyOf(bystander.text());
  EXPECT_EQ(tally.samples, 2 * kTicks * (kRounds * kVictims + 1));
  EXPECT_EQ(tally.end["gaps"].number(1), 0);
}

// Numbers that need no entry in /etc/passwd.
constexpr std::string_view kFirst = "setpriv --reuid 60001 --regid 60001 --clear-groups ";
constexpr std::string_view kSecond = "setpriv --reuid 60002 --regid 60002 --clear-groups ";

// A daemon run by root, and two members with a process each.
class TwoMembers {
 public:
  explicit TwoMembers(std::string_view config, const std::string& prelude = "")
      : daemon_(dir_, config, prelude) {
    Must(daemon_.Here(fmt::format("cp {} . && chmod 755 . auxreel && chmod 666 socket",
                                  BuildPath("bin/auxreel"))));
  }

  [[nodiscard]] const Daemon& daemon() const { return daemon_; }

  [[nodiscard]] Outcome Auxreel(std::string_view who, const std::string& arguments) const {
    return daemon_.Run(fmt::format("{}./auxreel {}", who, arguments));
  }

  // Runs Python, and returns its pid once `setup` is done.
  pid_t Start(std::string_view who, std::string_view setup = "") {
    const Process& process = processes_.emplace_back(
        daemon_.Here(fmt::format("exec {}/usr/bin/python3 -c 'import sys, time\n{}\nprint(\"up\", "
                                 "file=sys.stderr)\ntime.sleep(600)'",
                                 who, setup)));
    EXPECT_TRUE(Says(process, "up"));
    return process.pid();
  }

  void ExpectSecondUnharmed() {
    const Outcome outcome =
        Auxreel(kSecond, fmt::format("stream -e cpu-clock --duration 10ms -p {}", Start(kSecond)));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }

 private:
  TempDir dir_;
  Daemon daemon_;
  std::list<Process> processes_;
};

TEST(Budgets, AMemberHasAShareOfTheDescriptorsAndOfTheRings) {
  if (RanAgainAsRoot()) return;
  TwoMembers host("max_memory_per_user = '64M'", "ulimit -n 1024");
  const auto threads = [&](int count) {
    return host.Start(kFirst, fmt::format("import threading\nfor _ in range({}): threading.Thread("
                                          "target=time.sleep, args=[600]).start()",
                                          count));
  };
  EXPECT_THAT(host.Auxreel(kFirst, fmt::format("start a -e cpu-clock -p {}", threads(250))).err,
              HasSubstr("descriptors"));
  EXPECT_THAT(host.Auxreel(kFirst, fmt::format("start b -e cpu-clock --per-thread -m 16M -p {}",
                                               threads(4)))
                  .err,
              HasSubstr("buffers would take over 64 MiB"));
  host.ExpectSecondUnharmed();
}

TEST(Budgets, AWorkerThatPassesItsUsersMemoryIsKilled) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer's own memory is over the limit";
  if (RanAgainAsRoot()) return;
  TwoMembers host("max_memory_per_user = '16M'");
  // Each has a name of its own, which the worker has to keep.
  const pid_t greedy = host.Start(kFirst, R"(import mmap, os
maps = []
for i in range(30000):
  fd = os.memfd_create("x" * 240 + str(i)); os.ftruncate(fd, 4096)
  maps.append(__import__("ctypes").CDLL(None).mmap(0, 4096, 1, 2, fd, 0)); os.close(fd))");
  const Outcome outcome =
      host.Auxreel(kFirst, fmt::format("stream -e cpu-clock -d --duration 60s -p {}", greedy));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("went over their memory of 16 MiB"));
  host.ExpectSecondUnharmed();
}

TEST(Budgets, AMemberHasSoManyDistinctFilters) {
  if (RanAgainAsRoot()) return;
  const Process target("exec sleep 600");
  TwoMembers host(
      fmt::format("max_filters_per_user = 2\n[recording.a]\npid = {}\n"
                  "events = 'cpu-clock:u'\nallow = ['60001', '60002']",
                  target.pid()));
  std::list<Process> streams;
  const auto joins = [&](std::string_view who, std::string_view comm) {
    streams.emplace_back(
        host.daemon().Here(fmt::format("exec {}./auxreel stream a --comm {}", who, comm)));
    return host.daemon().HasSubscribers("a", streams.size());
  };
  ASSERT_TRUE(joins(kFirst, "one") && joins(kFirst, "two"));
  EXPECT_THAT(host.Auxreel(kFirst, "stream a --comm three").err, HasSubstr("max_filters_per_user"));
  EXPECT_TRUE(joins(kFirst, "two") && joins(kSecond, "three"));
}

TEST(Budgets, OverTheirCpuOnlyThatMemberLosesSamples) {
  if (RanAgainAsRoot()) return;
  TwoMembers host("max_decode_cpu_per_user = '0.01%'");
  const pid_t busy = host.Start(kFirst,
                                "import threading\n"
                                "threading.Thread(target=lambda: [sum(range(50000)) and "
                                "time.sleep(0.002) for _ in range(10**6)]).start()");
  const std::string stream = fmt::format("stream -e cpu-clock:u --duration 500ms -p {}", busy);
  EXPECT_THAT(host.Auxreel(kFirst, stream).err, HasSubstr("samples dropped"));
  EXPECT_THAT(host.Auxreel("", stream).err, HasSubstr("samples; nothing lost"));
}

TEST(Budgets, OutOfThreadsTheDaemonRefusesTheNewcomer) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer ends the program when it gets no thread";
  if (RanAgainAsRoot()) return;
  constexpr std::string_view kUser = "setpriv --reuid 60004 --regid 60004 --clear-groups ";
  const TempDir dir;
  Must(fmt::format("cp {} {}; chown -R 60004 {}", BuildPath("bin/auxreeld"), dir.path(),
                   dir.path()));
  const Process target(fmt::format("exec {}sleep 600", kUser));
  // A recording takes two threads and a worker, and each of them is the one too many in turn.
  for (const int limit : {6, 7, 8}) {
    const Daemon daemon(
        dir, "",
        fmt::format("ulimit -u {}; exec() {{ shift; builtin exec {}./auxreeld \"$@\"; }}", limit,
                    kUser));
    const auto start = [&](int i) {
      return daemon.Run(fmt::format("auxreel start r{} -e cpu-clock:u -p {}", i, target.pid()));
    };
    EXPECT_EQ(start(1).status, 0) << limit;
    EXPECT_THAT(start(2).err, HasSubstr("Stop a recording")) << limit;
    EXPECT_EQ(daemon.StatusOf("r1")["state"].text, "running");
    daemon.process().Signal(SIGTERM);
    EXPECT_EQ(daemon.process().Wait().status, 0);
  }
}

}  // namespace
}  // namespace auxreel::test
