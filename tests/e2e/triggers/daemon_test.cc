#include "tests/support/daemon.h"

#include <csignal>

#include "base/file.h"
#include "proto/wire/value.h"
#include "tests/e2e/triggers/fixture.h"
#include "tests/support/kernel_addresses.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::Field;
using testing::HasSubstr;

class DaemonFlight : public FlightTest {
 protected:
  void StartDaemon(const std::string& recordings) {
    const std::string config = dir_.Write(
        "auxreel.toml", fmt::format("[daemon]\nstate_dir = \"{}\"\n{}", dir_.path(), recordings));
    daemon_.emplace("exec " + AsRoot(fmt::format("sh -c 'echo $$ > {}; exec auxreeld --config {} "
                                                 "--socket {}'",
                                                 dir_ / "pid", config, dir_ / "socket")));
    ASSERT_TRUE(WaitUntil([&] { return Client("status").status == 0; })) << daemon_->err();
  }

  // Its window is several times what a subscriber's queue and socket hold.
  void StartRecorderOfLargeWindows() {
    StartProgram(fmt::format("serve=10000 wait={}", dir_ / "never"));
    StartDaemon(fmt::format(
        "subscriber_buffer = '64K'\nstall_timeout = '1h'\n[recording.snapshots]\npid = {}\n"
        "when = 'manual'\nwindow = '1h'\nevents = 'cpu-clock:u'\ncount = 25000\ncall_graph = 'fp'\n"
        "mmap_pages = '4M'\n",
        program_->pid()));
    ASSERT_TRUE(StatusSays("armed")) << daemon_->err();
  }

  // Has the program do its work for one subscriber, who reads nothing until the file `read` is
  // there.
  void ServeForALateReader() {
    reader_.emplace(fmt::format("{} | (until [ -e {} ]; do sleep 0.1; done; cat)",
                                Command("stream snapshots --format jsonl"), dir_ / "read"));
    ASSERT_TRUE(StatusSays(R"(auxreel_subscribers{recording="snapshots"} 1)", "prometheus"));
    Go();
    ASSERT_TRUE(WaitUntil([&] {
      const std::string times =
          ReadFile(fmt::format("/proc/{}/schedstat", program_->pid())).value();
      return std::stoull(times) > 200'000'000;
    }));
  }

  void StartRecorder(const std::string& when) {
    StartDaemon(fmt::format("[recording.snapshots]\npid = {}\nwhen = [\"{}\"]\nkeep = 20\n",
                            program_->pid(), when));
    ASSERT_TRUE(StatusSays("armed")) << daemon_->err();
  }

  void TearDown() override {
    if (daemon_) KillDaemon();
    FlightTest::TearDown();
  }

  void KillDaemon() {
    Shell(AsRoot(fmt::format("kill -KILL $(cat {})", dir_ / "pid")));
    daemon_->Wait();
    daemon_.reset();
  }

  std::string Command(const std::string& words) {
    return AsRoot(fmt::format("auxreel {} --socket {}", words, dir_ / "socket"));
  }
  Outcome Client(const std::string& words) { return Shell(Command(words)); }

  bool StatusSays(const std::string& text, const std::string& format = "table") {
    return WaitUntil(
        [&] { return Client("status --format " + format).out.find(text) != std::string::npos; });
  }

  std::optional<Process> daemon_;
  std::optional<Process> reader_;
};

TEST_F(DaemonFlight, SubscribersGetTheTriggerAndThenItsWindow) {
  StartProgram("serve=2000");
  StartRecorder("handle_request > 5ms");
  Process subscriber(Command("stream snapshots --format jsonl"));
  Process through_perf(Command("stream snapshots --format perf") + " | perf script -i -");
  ASSERT_TRUE(StatusSays(R"(auxreel_subscribers{recording="snapshots"} 2)", "prometheus"));
  Go();

  const std::vector<std::string> lines = Lines(subscriber.Wait().out);
  ASSERT_GT(lines.size(), 10);
  const Value first = ParseJson(lines.front()).value();
  EXPECT_EQ(first["type"].text, "trigger");
  EXPECT_EQ(first["when"].text, "handle_request > 5ms");
  EXPECT_EQ(first["tid"].number(), program_->pid());
  EXPECT_THAT(lines, testing::Contains(HasSubstr(R"("sym":"slow_path")")));
  EXPECT_THAT(through_perf.Wait().out, HasSubstr("slow_path"));

  const auto triggers = Triggers();
  EXPECT_GE(triggers.size(), 2);
  EXPECT_EQ(std::ranges::count_if(
                lines, [](const auto& line) { return line.starts_with(R"({"type":"trigger")"); }),
            triggers.size());
}

TEST_F(DaemonFlight, AWindowThatIsLargerThanTheQueueWaitsForItsSubscriber) {
  StartRecorderOfLargeWindows();
  ServeForALateReader();
  ASSERT_EQ(Client("snapshot snapshots -o " + dir_ / "taken").status, 0);
  const std::size_t samples =
      Lines(Shell(AsRoot("auxreel decode --format jsonl " + dir_ / "taken") +
                  R"( | grep '^{"type":"sample"')")
                .out)
          .size();
  dir_.Write("read", "");
  ASSERT_TRUE(WaitUntil([&] {
    const std::string text = reader_->out();
    return CountOf(text, R"({"type":"sample")") == samples || CountOf(text, "slow-client") > 0;
  }));
  EXPECT_EQ(CountOf(reader_->out(), "slow-client"), 0);
  EXPECT_GT(reader_->out().size(), 1 << 20);
}

TEST_F(DaemonFlight, ASubscriberThatHasStalledDoesNotHoldUpTheNextSnapshot) {
  StartRecorderOfLargeWindows();
  ServeForALateReader();
  ASSERT_EQ(Client("snapshot snapshots -o " + dir_ / "first").status, 0);
  ASSERT_EQ(Client("snapshot snapshots -o " + dir_ / "second").status, 0);
  dir_.Write("read", "");
  EXPECT_TRUE(WaitUntil([&] { return CountOf(reader_->out(), "slow-client") > 0; }));
}

TEST_F(DaemonFlight, ASubscriberHearsOfEverySnapshot) {
  StartProgram(fmt::format("wait={}", dir_ / "never"));
  StartRecorder("manual");
  const Process subscriber(Command("stream snapshots"));
  ASSERT_TRUE(StatusSays(R"(auxreel_subscribers{recording="snapshots"} 1)", "prometheus"));
  Shell(fmt::format("seq 35 | xargs -P 7 -I @ {}", Command("snapshot snapshots -o " + dir_ / "@")));
  EXPECT_TRUE(WaitUntil([&] { return CountOf(subscriber.err(), "sent: manual") == 35; }))
      << subscriber.err();
}

TEST_F(DaemonFlight, SendsASnapshotOnRequest) {
  StartProgram(fmt::format("serve=1000 wait={}", dir_ / "never"));
  StartDaemon("");
  const std::string target = fmt::format(" -p {}", program_->pid());
  ASSERT_EQ(Client("start by-hand --when manual --window 1min" + target).status, 0);
  ASSERT_EQ(Client("start plain -e cpu-clock" + target).status, 0);
  Go();

  const std::string file = dir_ / "now.data";
  EXPECT_TRUE(WaitUntil([&] {
    const Outcome taken = Client("snapshot by-hand -o " + file);
    EXPECT_EQ(taken.status, 0) << taken.err;
    return taken.status != 0 ||
           Shell(AsRoot("perf script -i " + file)).out.find("slow_path") != std::string::npos;
  }));
  EXPECT_THAT(Shell(AsRoot("auxreel decode " + file)).out, HasSubstr("trigger: manual"));
  EXPECT_THAT(Client("snapshot plain -o " + file).err, HasSubstr("not a flight recorder"));
  EXPECT_THAT(Client("start other --when call:main@/bin/true" + target).err,
              HasSubstr("cannot name a file"));
}

TEST_F(DaemonFlight, BeingKilledInAStormLeavesNoProbeAndNoHalfFile) {
  StartProgram("pace=100000000");
  StartRecorder("call:handle_request");
  Go();
  ASSERT_TRUE(WaitUntil([&] {
    TakeOwnership();
    return Files().size() >= 3;
  }));
  EXPECT_TRUE(IsProbed(program_->pid()));
  KillDaemon();

  EXPECT_TRUE(WaitUntil([&] { return !IsProbed(program_->pid()); }));
  EXPECT_TRUE(program_->Running());
  EXPECT_THAT(Triggers(), Each(Field(&Trigger::function, "handle_request")));
  for (const std::string& file : Files())
    EXPECT_EQ(Shell("auxreel dump --stats " + file).status, 0);
}

TEST_F(DaemonFlight, AMemberProbesOnlyWhatIsTheirs) {
  const std::string as_member = AsRoot("setpriv --reuid=65534 --regid=65534 --clear-groups");
  ASSERT_EQ(Shell(fmt::format("chmod 755 {0} && cp {1} {2} {0}", dir_.path(), binary_,
                              BuildPath("bin/auxreel")))
                .status,
            0);
  binary_ = dir_ / "watched";
  StartProgram("serve=1000");
  Process theirs(fmt::format("exec {} sh -c 'echo $$; exec {} wait={} serve=1000'", as_member,
                             binary_, dir_ / "go"));
  ASSERT_TRUE(WaitUntil([&] {
    return !theirs.out().empty() &&
           Shell(fmt::format("grep -qx watched /proc/{}/comm", std::stoi(theirs.out()))).status ==
               0;
  }));
  const int their_pid = std::stoi(theirs.out());
  StartDaemon("");
  ASSERT_EQ(Shell(AsRoot("chmod 666 " + dir_ / "socket")).status, 0);
  const auto stream = [&](int pid) {
    return fmt::format(
        "{} {} stream --socket {} --format jsonl --sideband -p {} --when "
        "'handle_request > 5ms' --when exit",
        as_member, dir_ / "auxreel", dir_ / "socket", pid);
  };

  EXPECT_EQ(Shell(stream(program_->pid())).status, 1);
  Process subscriber(stream(their_pid));
  ASSERT_TRUE(StatusSays("armed")) << subscriber.err();
  EXPECT_TRUE(IsProbed(their_pid));
  EXPECT_FALSE(IsProbed(program_->pid()));
  Go();

  const std::string events = subscriber.Wait().out;
  EXPECT_THAT(events, AllOf(HasSubstr(R"("function":"handle_request")"), HasSubstr("slow_path")));
  EXPECT_THAT(KernelAddressesIn(events), testing::IsEmpty());
  for (const std::string& line : Lines(events)) {
    const Value event = ParseJson(line).value();
    if (event["pid"].null()) continue;
    EXPECT_EQ(event["pid"].number(), their_pid) << line;
  }
}

}  // namespace
}  // namespace auxreel::test
