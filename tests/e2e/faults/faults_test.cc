// What goes wrong around a recording. Each gives a clear message, and loses nothing already
// written.
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include <csignal>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "base/text.h"
#include "tests/support/as_root.h"
#include "tests/support/daemon.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr std::size_t kCalls = 2000;

class Faults : public testing::Test {
 protected:
  void SetUp() override { Do("cp " + BuildPath("tests/programs/ticker") + " ticker"); }
  void TearDown() override { umount2((dir_ / "state").c_str(), MNT_DETACH); }

  // With a home of its own, so that no program is found in perf's build id cache.
  [[nodiscard]] Outcome Run(const std::string& command) const {
    return Shell(fmt::format("cd {}; export HOME=$PWD; {}", dir_.path(), command));
  }

  std::string Do(const std::string& command) const {
    const Outcome outcome = Run(command);
    EXPECT_EQ(outcome.status, 0) << command << '\n' << outcome.err;
    return outcome.out;
  }

  void ExpectFailure(const std::string& command, int status, const std::string& message) const {
    const Outcome outcome = Run(command);
    EXPECT_EQ(outcome.status, status) << command << '\n' << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr(message)) << command;
  }

  // Makes the folder `state` a disk that only this process and its children see.
  void MountSmallDisk() const {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    Do("mount --make-rprivate / && mkdir state && mount -t tmpfs -o size=1m none state");
  }

  void Capture(const std::string& options = "") const {
    Do(fmt::format("auxreel capture --emulate {} -o ticks.data -- ./ticker {}", options, kCalls));
  }

  // A recording of a program that calls tick() for each byte in the FIFO `gate`, while that is
  // open.
  [[nodiscard]] std::string GatedTicks(const std::string& more) {
    Do("mkfifo gate");
    gate_ = OpenFile(dir_ / "gate", O_RDWR).value();
    return fmt::format("[recording.ticks]\nemulate = ['./ticker', '{}', 'gate']\nitrace = 'ce'\n{}",
                       kCalls, more);
  }

  static std::size_t TicksIn(const std::string& text) {
    return CountOf(text, R"("addr_sym":"tick")");
  }

  TempDir dir_;
  UniqueFd gate_;
};

TEST_F(Faults, AFullDiskEndsEachCommandAndSparesWhatIsThere) {
  if (RanAgainAsRoot()) return;
  Capture();
  const Daemon daemon(dir_, "[recording.old]\nreplay = 'ticks.data'");
  MountSmallDisk();
  ExpectFailure("echo precious > state/perf.data; cat /dev/zero > state/filler", 1, "No space");
  for (const char* command :
       {"decode ticks.data", "decode ticks.data --format perf", "dump ticks.data",
        "export ticks.data --format flamegraph", "export ticks.data --format perfetto",
        "stream old --socket socket", "stream old --socket socket --format perf"}) {
    for (const char* output : {"-o state/new", "> state/new"}) {
      ExpectFailure(fmt::format("auxreel {} {}", command, output), 1, "No space left on device");
    }
  }
  ExpectFailure("cd state; auxreel capture --emulate -- true", 1, "No space left on device");
  EXPECT_EQ(Do("grep -lx precious state/perf.data* | wc -l"), "1\n");
}

TEST_F(Faults, AFullDiskLeavesTheDaemonsFilesWhole) {
  if (RanAgainAsRoot()) return;
  Do("auxreel capture --emulate -o ticks.data -- ./ticker 300000");
  MountSmallDisk();
  const Daemon daemon(dir_,
                      "[recording.old]\nreplay = 'ticks.data'\nitrace = 'c'\nmax_disk = '1G'\n"
                      "start = 'on-subscribe'");
  const auto play = [&] {
    EXPECT_EQ(daemon.Run("auxreel stream old --symbol tick | wc -l").out, "300000\n");
    EXPECT_TRUE(daemon.Reaches("old", "waiting"));
    return daemon.StatusOf("old")["stages"]["files"]["out"].number();
  };
  const auto samples_in = [&](const std::string& serial, int status) {
    const Outcome outcome = Run("auxreel decode state/old/" + serial + "-* | wc -l");
    EXPECT_EQ(outcome.status, status) << outcome.err;
    return ParseUnsigned(Trim(outcome.out));
  };
  const std::uint64_t whole = play();
  // Room for three quarters as much again.
  Do("room=$(($(cat state/old/* | wc -c) * 3 / 4)); cat /dev/zero > state/filler;"
     "truncate -s -$room state/filler");
  const std::uint64_t part = play();
  EXPECT_THAT(part, AllOf(testing::Gt(0), testing::Lt(whole)));
  Do("! cat /dev/zero >> state/filler");
  EXPECT_EQ(play(), 0);

  EXPECT_THAT(daemon.process().err(), AllOf(HasSubstr("No space left"), HasSubstr("Make room")));
  EXPECT_EQ(Do("ls state/old | wc -l"), "2\n");
  EXPECT_EQ(samples_in("00000001", 0), whole);
  EXPECT_EQ(samples_in("00000002", 3), part);
  Do("zstd -t state/old/*");
}

TEST_F(Faults, AFullDiskCostsAFlightRecorderOnlyTheSnapshotsThatDoNotFit) {
  if (RanAgainAsRoot()) return;
  MountSmallDisk();
  Do("mount -o remount,size=32m state");
  const Process target("exec sleep 600");
  Process watch(fmt::format("cd {}; exec auxreel watch -p {} --when manual --keep 1 -o state",
                            dir_.path(), target.pid()));
  ASSERT_TRUE(Says(watch, "armed"));
  watch.Signal(SIGUSR2);
  ASSERT_TRUE(Says(watch, "snapshot-000001.data"));
  Do("! cat /dev/zero > state/filler");
  watch.Signal(SIGUSR2);
  ASSERT_TRUE(Says(watch, "a snapshot is lost"));
  EXPECT_THAT(watch.err(), HasSubstr("No space left on device"));
  Do("auxreel decode state/snapshot-000001.data && rm state/filler");
  watch.Signal(SIGUSR2);
  EXPECT_TRUE(Says(watch, "snapshot-000002.data"));
}

TEST_F(Faults, AReadOnlyFolderIsNamedBeforeAnythingRuns) {
  if (RanAgainAsRoot()) return;
  Capture();
  MountSmallDisk();
  Do("echo precious > state/kept; mkdir state/made; mount -o remount,ro state");
  for (const char* command :
       {"auxreel capture -o state/kept -- touch ran", "auxreel capture -o state/new -- touch ran",
        "auxreel capture --emulate -o state/new -- touch ran",
        "auxreel watch --when exit -o state -- touch ran",
        "auxreel watch --when exit -o state/new -- touch ran",
        "auxreel decode ticks.data -o state/kept",
        "auxreel export ticks.data --format folded -o state/new", "auxreeld --socket state/new",
        "cat ticks.data | TMPDIR=state auxreel decode -"}) {
    ExpectFailure(command, 1, "Read-only file system");
  }
  EXPECT_EQ(Do("cat state/kept; ls"), "precious\nstate\nticker\nticks.data\n");

  // The daemon goes on with all that needs no files.
  const std::string keys = "replay = 'ticks.data'\nmax_disk = '1M'\nstart = 'on-subscribe'\n";
  const Daemon daemon(dir_, fmt::format("[recording.made]\n{0}[recording.new]\n{0}", keys));
  EXPECT_EQ(TicksIn(daemon.Run("auxreel stream made --format jsonl").out), kCalls);
  EXPECT_THAT(daemon.process().err(), HasSubstr("Read-only file system"));
  ExpectFailure("auxreel stream new --socket socket", 1, "Read-only file system.\n  Set state_dir");
}

TEST_F(Faults, AProgramThatIsTruncatedWhileMappedKeepsWhatWasDecoded) {
  const Daemon daemon(dir_, GatedTicks("start = 'on-subscribe'"));
  Process client(daemon.Here("exec auxreel stream ticks --format jsonl"));
  Do("echo > gate");
  ASSERT_TRUE(WaitUntil([&] { return TicksIn(client.out()) == kCalls; }));
  Do("truncate -s 0 ticker");
  gate_.reset();
  const Outcome outcome = client.Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(TicksIn(outcome.out), kCalls);
  EXPECT_TRUE(daemon.Reaches("ticks", "waiting"));
}

TEST_F(Faults, AProgramThatIsTruncatedBeforeItsCodeIsReadIsNamed) {
  // With nobody listening, the worker holds the file open and reads none of it.
  const Daemon daemon(dir_, GatedTicks(""));
  const std::string fds =
      fmt::format("for p in $(pgrep -P {}); do ls -l /proc/$p/fd; done", daemon.process().pid());
  ASSERT_TRUE(WaitUntil([&] {
    const std::string open = Run(fds).out;
    return CountOf(open, dir_ / "ticker") > 0 && CountOf(open, dir_ / "gate") > 0;
  }));
  Process client(daemon.Here("exec auxreel stream ticks --format jsonl"));
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 1));
  // Held back, so that the program runs before the file is cut, and is decoded after.
  daemon.process().Signal(SIGSTOP);
  Do("seq 10 > gate");  // Enough to reach a PSB.
  gate_.reset();
  const std::string programs =
      fmt::format("ps -o stat= --ppid {} | grep Z", daemon.process().pid());
  ASSERT_TRUE(WaitUntil([&] { return Run(programs).status == 0; }));
  Do("truncate -s 0 ticker");
  daemon.process().Signal(SIGCONT);
  const Outcome outcome = client.Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("ticker: it was written over while in use"));
  EXPECT_THAT(outcome.out, HasSubstr(R"("cause":"no-code")"));
}

TEST_F(Faults, AMappedFileThatIsNoLongerAProgramIsNamedAndTheRestDecodes) {
  Capture("--no-code");
  for (const auto& [replace, why] : {
           std::pair("truncate -s 1200 ticker", "truncated"),
           std::pair("truncate -s 0 ticker", "build id"),
           std::pair("rm ticker; mkfifo ticker", "not a regular file"),
           std::pair("rm ticker; ln -s /dev/zero ticker", "not a regular file"),
           std::pair("rm ticker; mkdir ticker", "not a regular file"),
       }) {
    Do(replace);
    const Outcome outcome = Run("auxreel decode ticks.data --format jsonl");
    EXPECT_EQ(outcome.status, 0) << replace;
    EXPECT_THAT(outcome.err,
                AllOf(HasSubstr("cannot read the code of " + dir_ / "ticker"), HasSubstr(why)))
        << replace;
    EXPECT_THAT(outcome.out, AllOf(HasSubstr(R"("cause":"no-code")"), HasSubstr("ld-linux")));
    Do("auxreel report ticks.data && auxreel export ticks.data --format pprof -o profile");
  }
}

TEST_F(Faults, AKilledDaemonLeavesItsClientsAndItsFilesAllThatTheyHad) {
  const std::string config = GatedTicks("max_disk = '16M'");
  const Daemon daemon(dir_, config);
  Process lines(daemon.Here("exec auxreel stream ticks --format jsonl"));
  Process file(daemon.Here("exec auxreel stream ticks --format perf -o streamed.data"));
  Process pipe(daemon.Here("auxreel stream ticks --format perf | auxreel decode - --format jsonl"));
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 3));
  Do("echo > gate");
  const std::string decode_files = "auxreel decode --format jsonl state/ticks/00000001-*";
  ASSERT_TRUE(WaitUntil([&] {
    return TicksIn(lines.out()) == kCalls && TicksIn(Run(decode_files).out) == kCalls &&
           CountOf(daemon.Run("auxreel status --format json").out, R"("queued_bytes":0,)") == 4;
  }));
  daemon.process().Signal(SIGKILL);
  for (Process* client : {&lines, &file, &pipe}) {
    EXPECT_EQ(client->Wait().status, 3) << client->err();
    EXPECT_THAT(client->err(), HasSubstr("cut short"));
  }
  EXPECT_EQ(TicksIn(pipe.out()), kCalls);
  EXPECT_EQ(TicksIn(Run("auxreel decode --format jsonl streamed.data").out), kCalls);
  ExpectFailure("auxreel status --socket socket", 1, "auxreeld");

  const Daemon next(dir_, config);
  EXPECT_TRUE(WaitUntil([&] { return Run("ls state/ticks/00000002-*").status == 0; }));
  const Outcome salvaged = Run(decode_files);
  EXPECT_EQ(salvaged.status, 3);
  EXPECT_THAT(salvaged.err, HasSubstr("cut short"));
  EXPECT_EQ(TicksIn(salvaged.out), kCalls);
}

}  // namespace
}  // namespace auxreel::test
