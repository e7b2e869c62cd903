#include <sys/socket.h>

#include <csignal>
#include <list>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/e2e/daemon/clients.h"
#include "tests/support/sanitized.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr std::string_view kStatus = "{\"version\":1,\"method\":\"status\"}\n";

class Service : public ::testing::Test {
 protected:
  TempDir dir_;
  Gate gate_{dir_};
  Process target_{"exec sleep 600"};
  std::string sampling_ = fmt::format(" -e cpu-clock:u -p {}", target_.pid());
};

std::string ErrorFor(const Daemon& daemon, std::string_view request) {
  return ParseJson(RawClient(daemon, request).ReadToEnd()).value_or(Value{})["error"].text;
}

bool Serves(const Daemon& daemon) {
  return WaitUntil([&] { return RawClient(daemon, kStatus).ReadToEnd().starts_with("{\"param"); });
}

TEST_F(Service, EachBadRequestGetsAnErrorAndTheNextClientIsServed) {
  const Daemon daemon(dir_, "");
  RawClient silent(daemon, "");
  RawClient unfinished(daemon, "{\"version\":");
  const auto record = [](std::string_view parameters) {
    return fmt::format(R"({{"version":1,"method":"record","parameters":{{{}}}}})", parameters);
  };
  for (const auto& [request, error] : std::vector<std::pair<std::string, std::string>>{
           {std::string("\xff\0\x01garbage", 10), "BadRequest"},
           {"[]", "BadRequest"},
           {std::string(70'000, ' '), "BadRequest"},
           {record("\"pid\":" + std::string(15, '[') + std::string(15, ']')), "BadRequest"},
           {R"({"version":2,"method":"status"})", "UnsupportedVersion"},
           {R"({"version":1,"method":"statos"})", "UnknownMethod"},
           {R"({"version":1,"method":"subscribe"})", "InvalidParameter"},
           {R"({"version":1,"method":"stop","parameters":{"recording":"x"}})", "NoSuchRecording"},
           {record(""), "InvalidParameter"},
           {record(R"("pid":-1)"), "InvalidParameter"},
           {record(R"("emulate":["true"])"), "InvalidParameter"},
           {record(R"("replay":"perf.data")"), "InvalidParameter"},
       }) {
    EXPECT_EQ(ErrorFor(daemon, request + "\n"), error) << request.substr(0, 80);
    EXPECT_TRUE(Serves(daemon));
  }
  EXPECT_THAT(silent.ReadToEnd(), HasSubstr("Timeout"));
  EXPECT_THAT(unfinished.ReadToEnd(), HasSubstr("Timeout"));
}

TEST_F(Service, ARequestMayEndInCrlfOrAtTheEndOfInput) {
  const Daemon daemon(dir_, "");
  for (const char* ending : {"\\r\\n", ""}) {
    EXPECT_THAT(daemon
                    .Run(fmt::format(R"(printf '{{"version":1,"method":"status"}}{}' | )"
                                     "socat -t 60 - UNIX:socket",
                                     ending))
                    .out,
                StartsWith("{\"parameters\":"));
  }
}

TEST_F(Service, OutOfDescriptorsItSaysSoAndRecovers) {
  const Daemon daemon(dir_, "", "ulimit -n 32");
  std::list<RawClient> crowd;
  for (int i = 0; i < 40; ++i) crowd.emplace_back(daemon, "");
  EXPECT_THAT(crowd.back().ReadToEnd(), AllOf(HasSubstr("LimitReached"), HasSubstr("open files")));
  crowd.clear();
  EXPECT_TRUE(Serves(daemon));
}

TEST_F(Service, ClientsAndRecordingsAreCapped) {
  const Daemon daemon(dir_, "max_clients = 3\nmax_recordings = 1");
  EXPECT_EQ(daemon.Run("auxreel start one" + sampling_).status, 0);
  EXPECT_THAT(daemon.Run("auxreel start two" + sampling_).err, HasSubstr("max_recordings"));
  std::list<RawClient> crowd;
  for (int i = 0; i < 3; ++i) {
    crowd.emplace_back(daemon,
                       R"({"version":1,"method":"subscribe","parameters":{"recording":"one"}})"
                       "\n");
  }
  EXPECT_EQ(ErrorFor(daemon, kStatus), "LimitReached");
  crowd.clear();
  EXPECT_TRUE(Serves(daemon));
}

TEST_F(Service, ItReplacesAStaleSocketAndRefusesALiveOneOrAFile) {
  {
    const Daemon first(dir_, "");
    const Outcome second = first.Run("auxreeld --config auxreel.toml");
    EXPECT_EQ(second.status, 1);
    EXPECT_THAT(second.err, HasSubstr("another daemon is listening"));
    EXPECT_THAT(first.Run("auxreeld --config auxreel.toml --socket auxreel.toml").err,
                HasSubstr("is not a socket"));
    first.process().Signal(SIGKILL);
    first.process().Wait();
    EXPECT_THAT(first.Run("auxreel status").err, HasSubstr("The daemon is not running"));
  }
  const Daemon daemon(dir_, "");
  EXPECT_TRUE(Serves(daemon));
  EXPECT_EQ(daemon.Run("stat -c %a socket").out, "660\n");
}

TEST_F(Service, AReloadDisturbsOnlyWhatChangedAndABadOneNothing) {
  const auto sampled = [&](std::string_view name, int frequency) {
    return fmt::format("[recording.{}]\npid = {}\nevents = ['cpu-clock:u']\nfreq = {}\n", name,
                       target_.pid(), frequency);
  };
  const Daemon daemon(dir_, EmulatedTicks(2) + sampled("changed", 10) + sampled("removed", 10));
  RawClient steady(daemon, kSubscribeToTicks);
  Process disturbed(daemon.Here("auxreel stream changed"));
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 1) && daemon.HasSubscribers("changed", 1));
  gate_.Open();

  daemon.Reload("max_memory = 'lots'");
  EXPECT_THAT(daemon.process().err(), HasSubstr("auxreel.toml:3: max_memory"));
  EXPECT_TRUE(daemon.Reaches("removed", "running"));

  daemon.Reload(sampled("added", 10) + sampled("changed", 20) + EmulatedTicks(2));
  EXPECT_THAT(disturbed.Wait().err, HasSubstr("its config has changed"));
  EXPECT_TRUE(daemon.Reaches("added", "running") && daemon.Reaches("changed", "running"));
  EXPECT_TRUE(daemon.StatusOf("removed").null());
  gate_.Open();
  gate_.Close();
  EXPECT_EQ(TallyOf(steady.ReadToEnd()).samples, 8);
}

TEST_F(Service, ARecordingThatCannotStartShowsWhyAndIsRetried) {
  const Daemon daemon(dir_,
                      EmulatedTicks(1) + "[recording.late]\nemulate = ['./late', '1', 'gate']");
  ASSERT_TRUE(daemon.Reaches("late", "failed"));
  EXPECT_THAT(daemon.Run("auxreel status").out, testing::ContainsRegex("late: [^\n]*\\./late"));
  EXPECT_TRUE(daemon.Reaches("ticks", "running"));
  ASSERT_EQ(daemon.Run("ln -s " + Ticker() + " late").status, 0);
  EXPECT_TRUE(daemon.Reaches("late", "running"));
}

TEST_F(Service, StartStatusAndStop) {
  const Daemon daemon(dir_, "");
  EXPECT_EQ(daemon.Run("auxreel start api" + sampling_).status, 0);
  EXPECT_THAT(daemon.Run("auxreel start api" + sampling_).err, HasSubstr("running already"));
  EXPECT_THAT(daemon.Run("auxreel stream apj").err, HasSubstr("Did you mean 'api'?"));
  EXPECT_EQ(daemon.Run("auxreel stream api -F 99").status, 2);

  EXPECT_THAT(daemon.Run("auxreel status").out, testing::ContainsRegex("api +running +kernel"));
  EXPECT_EQ(daemon.Run("auxreel status --format json | jq -c '.recordings[0].stages | keys'").out,
            "[\"decode\",\"deliver\",\"drain\"]\n");
  EXPECT_THAT(
      daemon.Run("auxreel status --format prometheus").out,
      AllOf(HasSubstr(
                "# TYPE auxreel_recording_up gauge\nauxreel_recording_up{recording=\"api\"} 1\n"),
            HasSubstr(
                R"(auxreel_stage_dropped_total{recording="api",stage="drain",unit="bytes"} 0)")));

  EXPECT_EQ(daemon.Run("auxreel stop api").status, 0);
  const Outcome dead = daemon.Run("auxreel start dead -e cpu-clock:u -p 2147483647");
  EXPECT_EQ(dead.status, 1);
  EXPECT_THAT(dead.err, HasSubstr("2147483647"));
  EXPECT_THAT(daemon.Run("auxreel status").out, HasSubstr("No recordings"));
}

TEST_F(Service, PrivateRecordingsEndWithTheirConnectionsAndLeaveNothingOpen) {
  if (kThreadSanitized) GTEST_SKIP() << "it counts threads, and TSan starts one of its own";
  const Daemon daemon(dir_, "");
  const std::string count =
      fmt::format("ls /proc/{0}/fd /proc/{0}/task | wc -l", daemon.process().pid());
  const std::string before = Shell(count).out;
  const Outcome timed = daemon.Run("auxreel stream --format jsonl --duration 50ms" + sampling_);
  EXPECT_FALSE(TallyOf(timed.out).end.null()) << timed.err;
  for (int i = 0; i < 20; ++i) {
    RawClient client(daemon, fmt::format(R"({{"version":1,"method":"record","parameters":)"
                                         R"({{"pid":{},"events":["cpu-clock:u"]}}}})"
                                         "\n",
                                         target_.pid()));
    if (i % 2 == 0) client.ReadSome(1024, std::chrono::seconds(60));
  }
  EXPECT_TRUE(WaitUntil([&] { return Shell(count).out == before; }));
}

TEST_F(Service, TheWatchdogIsFedWhileItRuns) {
  Process manager(fmt::format("exec socat -u UNIX-RECV:{} -", dir_ / "notify"));
  ASSERT_TRUE(WaitUntil([&] { return std::filesystem::exists(dir_ / "notify"); }));
  const Daemon daemon(dir_, EmulatedTicks(1),
                      "export NOTIFY_SOCKET=$PWD/notify WATCHDOG_USEC=2000000");
  EXPECT_TRUE(WaitUntil([&] { return CountOf(manager.out(), "WATCHDOG=1") > 5; }));
  daemon.process().Signal(SIGTERM);
  EXPECT_TRUE(WaitUntil([&] { return CountOf(manager.out(), "STOPPING=1") == 1; }));
  EXPECT_THAT(manager.out(), HasSubstr("READY=1"));
}

TEST_F(Service, CheckConfigNamesTwoRecordingsThatCannotRunTogether) {
  const std::string path =
      dir_.Write("c.toml",
                 "[recording.a]\nunit = 'a.service'\nevents = ['intel_pt//u']\n"
                 "[recording.b]\npid = 1\nevents = ['intel_pt//u']\n");
  const Outcome outcome = Shell("auxreeld --check-config --config " + path);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("c.toml:4: 'a' and 'b' cannot run together"));
  EXPECT_EQ(Shell("auxreeld --check-config --config " + SourcePath("systemd/auxreel.toml")).status,
            0);
}

}  // namespace
}  // namespace auxreel::test
