#include <sys/socket.h>

#include <csignal>
#include <list>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/e2e/daemon/clients.h"

namespace auxreel::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class Streaming : public ::testing::Test {
 protected:
  TempDir dir_;
  Gate gate_{dir_};
};

TEST_F(Streaming, PerfPrintsTheKernelsSamplesWithNamesAsTheyCome) {
  const Daemon daemon(dir_, "");
  const Process busy("exec " + Ticker() + " 0");
  Process client(daemon.Here(fmt::format(
      "auxreel stream -e cpu-clock:u -g -p {} --format perf | stdbuf -oL perf script -i -",
      busy.pid())));
  ASSERT_TRUE(WaitUntil([&] { return CountOf(client.out(), " burst+") > 0 || !client.Running(); }));
  EXPECT_TRUE(client.Running()) << client.err();

  busy.Signal(SIGKILL);
  const Outcome outcome = client.Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("ticker"));
}

TEST_F(Streaming, CyclesAreRefusedWhereNoneAreCounted) {
  const Daemon daemon(dir_, EmulatedTicks(3, "start = 'on-subscribe'"));
  const Process busy("exec " + Ticker() + " 0");

  const Outcome named = daemon.Run("auxreel stream ticks --ipc");
  EXPECT_NE(named.status, 0);
  EXPECT_THAT(named.err, HasSubstr("ipc = true"));
  const Outcome own =
      daemon.Run(fmt::format("auxreel stream -e cpu-clock:u -p {} --ipc", busy.pid()));
  EXPECT_NE(own.status, 0);
  EXPECT_THAT(own.err, HasSubstr("this recording has none"));
  EXPECT_TRUE(WaitUntil([&] {
    return CountOf(daemon.Run("auxreel status --format json").out, R"("running")") == 0;
  }));
}

TEST_F(Streaming, TheSummaryAndTheEndCountStacksThatWereCut) {
  const Daemon daemon(
      dir_,
      fmt::format(
          "[recording.t]\nemulate = ['{}', '200']\nitrace = 'i1000ig1'\nstart = 'on-subscribe'",
          Ticker()));

  const Outcome outcome = daemon.Run("auxreel stream t --format jsonl | tail -n 1");
  EXPECT_THAT(outcome.out, HasSubstr(R"("losses":{"gaps":{},"cut_stacks":)"));
  EXPECT_THAT(outcome.err, HasSubstr(" stacks cut"));
}

TEST_F(Streaming, EventsComeWhileTheProgramRuns) {
  const Daemon daemon(dir_, EmulatedTicks(3, "start = 'on-subscribe'"));
  RawClient client(daemon, kSubscribeToTicks);
  shutdown(client.fd(), SHUT_WR);
  gate_.Open();
  ASSERT_TRUE(WaitUntil([&] { return !client.ReadSome() || TallyOf(client.text()).samples == 6; }));
  EXPECT_THAT(client.reply(), HasSubstr(R"("emulated":true)"));
  EXPECT_EQ(daemon.StatusOf("ticks")["state"].text, "running");

  gate_.Close();
  EXPECT_EQ(TallyOf(client.ReadToEnd()).end["samples"].number(), 6);
  EXPECT_TRUE(daemon.Reaches("ticks", "waiting"));
}

TEST_F(Streaming, ASubscriberGetsExactlyTheBranchesOfACapture) {
  // The program's path depends on its environment, so both runs get the same.
  const std::string clean =
      fmt::format(R"(exec() {{ builtin exec env -i PATH="$PATH" {} AUXREEL_SOCKET=socket "$@"; }})",
                  kInstrumentVariables);
  const Daemon daemon(
      dir_,
      fmt::format("subscriber_buffer = '64K'\n[recording.t]\nemulate = ['{}', '2000']\n"
                  "itrace = 'be'\nstart = 'on-subscribe'",
                  Ticker()),
      clean);
  const std::string branches = R"( | jq -r '[.type, .ip, .addr, .flags[]?] | join(" ")')";
  const Outcome live = daemon.Run("auxreel stream t --format jsonl" + branches);
  const Outcome stored =
      daemon.Run(fmt::format("{}; (exec auxreel capture --emulate -- {} 2000) && "
                             "auxreel decode perf.data --itrace=be --format jsonl {}",
                             clean, Ticker(), branches));
  ASSERT_EQ(live.status + stored.status, 0) << live.err << stored.err;
  EXPECT_GT(Lines(live.out).size(), 6000);
  EXPECT_TRUE(live.out == stored.out) << Lines(live.out).size() << " " << Lines(stored.out).size();
}

TEST_F(Streaming, ALateJoinerGetsTheTaskStateFirst) {
  const Daemon daemon(dir_, EmulatedTicks(5));
  RawClient early(daemon, kSubscribeToTicks);
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 1));
  gate_.Open();
  ASSERT_TRUE(WaitUntil([&] { return !early.ReadSome() || TallyOf(early.text()).samples == 10; }));

  Process piped(daemon.Here(
      "auxreel stream ticks --format perf -z | zstd -dc | perf script -i - -F comm,ip,sym"));
  Process saved(
      daemon.Here("auxreel stream ticks --format perf -o late.data && head -c 9 late.data "
                  "| tail -c 1 && perf script -i late.data -F comm,ip,sym"));
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 3));
  gate_.Open();
  gate_.Close();
  for (Process* late : {&piped, &saved}) {
    const Outcome outcome = late->Wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(CountOf(outcome.out, " tick\n"), 5);
    EXPECT_THAT(outcome.out, HasSubstr("ticker "));
  }
  EXPECT_EQ(saved.out()[0], 104) << "the header of a seekable file has 104 bytes";
}

TEST_F(Streaming, OfAHundredSubscribersOnlyTheSlowLoseEventsAndAreTold) {
  constexpr unsigned kTicks = 4000;
  const Daemon daemon(
      dir_, "subscriber_buffer = '256K'\nstall_timeout = '10min'\n" + EmulatedTicks(kTicks));
  RawClient stalled(daemon, kSubscribeToTicks);
  RawClient slow(daemon, kSubscribeToTicks);
  std::list<RawClient> others;
  for (int i = 0; i < 98; ++i) others.emplace_back(daemon, kSubscribeToTicks);
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 100));
  gate_.Open();
  gate_.Close();

  int vanished = 0;
  int complete = 0;
  for (auto slow_turn = std::chrono::steady_clock::now(); !others.empty();) {
    others.front().ReadSome(1 << 16, std::chrono::milliseconds(10));
    others.remove_if([&](const RawClient& each) {
      auto& client = const_cast<RawClient&>(each);
      if (vanished < 10 && client.text().size() > 100'000) return ++vanished > 0;
      if (client.ReadSome()) return false;
      complete += CountOf(client.text(), R"("type":"sample")") == 2 * kTicks &&
                  client.text().ends_with(fmt::format("\"samples\":{},\"gaps\":0}}\n", 2 * kTicks));
      return true;
    });
    if (std::chrono::steady_clock::now() > slow_turn) {
      slow.ReadSome(2048);
      slow_turn += std::chrono::milliseconds(100);
    }
  }
  EXPECT_EQ(vanished, 10);
  EXPECT_EQ(complete, 88);
  for (RawClient* client : {&slow, &stalled}) {
    const Tally tally = TallyOf(client->ReadToEnd());
    EXPECT_GT(tally.lost, 0);
    EXPECT_EQ(tally.samples + tally.lost, 2 * kTicks);
    EXPECT_EQ(tally.end["samples"].number(), tally.samples);
  }
}

TEST_F(Streaming, AStalledSubscriberIsDropped) {
  const Daemon daemon(dir_, "stall_timeout = '1s'\n" + EmulatedTicks(10'000));
  RawClient stalled(daemon, kSubscribeToTicks);
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 1));
  gate_.Open();
  EXPECT_TRUE(daemon.HasSubscribers("ticks", 0));
  EXPECT_THAT(daemon.process().err(), HasSubstr("has read nothing for 1 s"));
  EXPECT_TRUE(TallyOf(stalled.ReadToEnd()).end.null());
}

TEST_F(Streaming, WithNobodyListeningNothingIsDecoded) {
  const Daemon daemon(dir_, EmulatedTicks(1000));
  gate_.Open();
  gate_.Close();
  ASSERT_TRUE(daemon.Reaches("ticks", "ended"));
  const Value status = daemon.StatusOf("ticks");
  EXPECT_GT(status["stages"]["decode"]["in"].number(), 0);
  EXPECT_EQ(status["stages"]["decode"]["out"].number(), 0);
  EXPECT_EQ(status["samples"].number(), 0);
  EXPECT_EQ(status["gaps"]["overload"].number(), 0);
}

TEST_F(Streaming, OverItsCpuCapTheDecoderShedsTraceAndSaysHowMuch) {
  const Daemon daemon(dir_, "max_decode_cpu = '0.001%'\n" + EmulatedTicks(1'000'000));
  Process client(
      daemon.Here("auxreel stream ticks --symbol main --format jsonl | "
                  "jq -s 'map(select(.cause == \"overload\").bytes) | add'"));
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 1));
  for (int i = 0; i < 3; ++i) gate_.Open();
  gate_.Close();
  const Outcome outcome = client.Wait();
  EXPECT_GT(std::stoull(outcome.out), 100'000);
  EXPECT_THAT(outcome.err, HasSubstr("of trace dropped"));
  ASSERT_TRUE(daemon.Reaches("ticks", "ended"));
  const Value stages = daemon.StatusOf("ticks")["stages"];
  EXPECT_GE(stages["decode"]["dropped"].number(), std::stoull(outcome.out));
  EXPECT_EQ(stages["drain"]["dropped"].number(), 0);
}

TEST_F(Streaming, EveryWayOfEndingIsToldApart) {
  const Daemon daemon(dir_, EmulatedTicks(1));
  const auto subscribe = [&] {
    auto client =
        std::make_unique<Process>(daemon.Here("exec auxreel stream ticks --format jsonl"));
    EXPECT_TRUE(WaitUntil([&] { return CountOf(client->err(), "emulated") > 0; }));
    return client;
  };
  auto client = subscribe();
  client->Signal(SIGINT);
  EXPECT_EQ(client->Wait().status, 0);
  EXPECT_FALSE(TallyOf(client->out()).end.null());

  client = subscribe();
  EXPECT_EQ(daemon.Run("auxreel stop ticks").status, 0);
  EXPECT_EQ(client->Wait().status, 0);
  EXPECT_THAT(TallyOf(client->out()).end["reason"].text, HasSubstr("stopped by"));
  EXPECT_THAT(daemon.Run("auxreel stream ticks").err, HasSubstr("'ticks' is not running"));

  EXPECT_EQ(daemon.Run("auxreel start ticks").status, 0);
  client = subscribe();
  daemon.process().Signal(SIGKILL);
  EXPECT_EQ(client->Wait().status, 3);
  EXPECT_THAT(client->err(), HasSubstr("cut short"));
}

TEST_F(Streaming, ShutdownDeliversTheTailAndTheEndMarker) {
  const Daemon daemon(dir_, EmulatedTicks(3000));
  RawClient client(daemon, kSubscribeToTicks);
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 1));
  gate_.Open();
  ASSERT_TRUE(WaitUntil(
      [&] { return daemon.StatusOf("ticks")["stages"]["deliver"]["out"].number() == 6000; }));
  daemon.process().Signal(SIGTERM);
  const Tally tally = TallyOf(client.ReadToEnd());
  EXPECT_EQ(tally.samples, 6000);
  EXPECT_THAT(tally.end["reason"].text, HasSubstr("shutting down"));
  EXPECT_EQ(daemon.process().Wait().status, 0);
  EXPECT_THAT(daemon.Run("ls").out, Not(HasSubstr("socket")));
}

TEST_F(Streaming, AReplayGivesWhatDecodeGives) {
  const Daemon daemon(dir_, "[recording.old]\nreplay = 'old.data'\nitrace = 'cre'");
  const Outcome outcome = daemon.Run(fmt::format(
      "auxreel capture --emulate -o old.data -- {} 100 && auxreel decode old.data --itrace=cre "
      ">want "
      "&& test -s want && auxreel stream old | cmp - want && auxreel stream old | head -n 1",
      Ticker()));
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
}

TEST_F(Streaming, RotatedFilesStandAloneAndStayWithinTheirCap) {
  const Daemon daemon(dir_, EmulatedTicks(150'000, "max_disk = '64K'\nrotate = '8K'"));
  gate_.Open();
  gate_.Close();
  ASSERT_TRUE(daemon.Reaches("ticks", "ended"));
  const Value files = daemon.StatusOf("ticks")["stages"]["files"];
  EXPECT_GT(files["out"].number(), 300'000);
  EXPECT_EQ(files["in"].number(), files["out"].number());

  EXPECT_LE(std::stoul(daemon.Run("cat state/ticks/* | wc -c").out), 64 << 10);
  const std::vector<std::string> names = Lines(daemon.Run("ls state/ticks/*").out);
  ASSERT_GT(names.size(), 2);
  EXPECT_THAT(names[0], Not(HasSubstr("00000001-")));
  for (const char* read : {"auxreel decode $f", "zstd -dc $f | perf script -i - -F ip,sym"}) {
    const Outcome outcome = daemon.Run(fmt::format("f={}; {} | grep -c ' tick'", names[0], read));
    EXPECT_EQ(outcome.status, 0) << read << outcome.err;
  }
}

TEST_F(Streaming, AFullDiskCostsTheFilesTheirEventsAndSubscribersNothing) {
  ASSERT_EQ(
      Shell(fmt::format("auxreel capture --emulate -o {} -- {} 50000", dir_ / "old.data", Ticker()))
          .status,
      0);
  const Daemon daemon(dir_,
                      "[recording.old]\nreplay = 'old.data'\nitrace = 'cr'\nmax_disk = '1G'\n"
                      "start = 'on-subscribe'",
                      "ulimit -f 4");
  EXPECT_EQ(daemon.Run("auxreel stream old --symbol tick | wc -l").out, "100000\n");
  ASSERT_TRUE(daemon.Reaches("old", "waiting"));
  const Value files = daemon.StatusOf("old")["stages"]["files"];
  EXPECT_GT(files["dropped"].number(), 0);
  EXPECT_EQ(files["in"].number(), files["out"].number() + files["dropped"].number());
  EXPECT_THAT(daemon.process().err(), HasSubstr("File too large"));
}

TEST_F(Streaming, TheDemoRuns) {
  const Outcome outcome = Shell(SourcePath("tests/e2e/demo.sh") + " " + BuildPath("bin"));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("sqlite3VdbeExec"));
  EXPECT_THAT(outcome.out, HasSubstr("To try next"));
}

}  // namespace
}  // namespace auxreel::test
