// The flight recorder through the PT path, in a daemon that systemd runs.

#include <filesystem>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/perfdata/replay.h"
#include "proto/wire/value.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using testing::HasSubstr;

// The calls in the trace that are newer than `start`, as perf or we print them: a time and a name.
std::size_t LookupsSince(PerfTime start, const std::string& command) {
  const Outcome outcome = Shell(fmt::format(
      "{} | LC_ALL=C grep 'handle_request.* lookup' | LC_ALL=C grep -oE '[0-9]+\\.[0-9]{{9}}:' | "
      "tr -d .:",
      command));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  std::size_t count = 0;
  for (const std::string& time : Lines(outcome.out)) count += std::stoull(time) > start.ns ? 1 : 0;
  return count;
}

void AwaitServer(const Process& server) {
  ASSERT_TRUE(WaitUntil([&] {
    return Shell(
               fmt::format("grep -qx slow_server /proc/{0}/comm && grep -q libc.so /proc/{0}/maps",
                           server.pid()))
               .status == 0;
  }));
}

TEST(FlightRecorder, KeepsTheTraceUpToASlowRequestWhileTheRingWraps) {
  const TempDir dir;
  const std::string binary = dir / "slow_server";
  ASSERT_EQ(Shell("cp /vm/bin/slow_server " + binary).status, 0);
  Process server(fmt::format("exec {} {}", binary, dir / "go"));
  AwaitServer(server);
  const std::string config = dir.Write("auxreel.toml", fmt::format(R"([daemon]
state_dir = "{}"
subscriber_buffer = "1M"
[recording.slow]
pid = {}
when = ["handle_request > 2s"]
window = "1min"
aux_size = "16K"
events = "intel_pt/psb_period=0/u"
itrace = "ce"
)",
                                                                   dir.path(), server.pid()));
  const std::string socket = " --socket " + dir / "socket";
  ASSERT_EQ(Shell("systemd-run --unit flight --service-type notify /vm/bin/auxreeld --config " +
                  config + socket)
                .status,
            0);
  ASSERT_TRUE(WaitUntil([&] {
    return Shell("auxreel status" + socket + " | grep armed").status == 0;
  })) << Shell("journalctl -u flight").out;
  Process subscriber("exec auxreel stream slow" + socket);
  ASSERT_TRUE(WaitUntil([&] {
    return Shell("auxreel status --format json" + socket + " | grep format").status == 0;
  }));
  dir.Write("go", "");

  const std::string snapshot = dir / "slow/snapshot-000001.data";
  ASSERT_TRUE(WaitUntil([&] { return std::filesystem::exists(snapshot); }));
  // A daemon that is stopping does not wait long for a subscriber.
  ASSERT_TRUE(WaitUntil([&] {
    const Outcome status = Shell("auxreel status --format json" + socket);
    const Value recording = ParseJson(status.out).value()["recordings"].items.at(0);
    return recording["triggers"]["snapshots"].number() == 1 && recording["samples"].number() > 3000;
  }));
  EXPECT_EQ(Shell("systemctl stop flight").status, 0);
  const Trigger trigger = TriggerOf(*ReplaySource::Open(snapshot).value()).value();
  EXPECT_EQ(trigger.tid, server.pid());
  EXPECT_EQ(trigger.missing_ns, 0);
  EXPECT_FALSE(std::filesystem::exists(dir / "slow/snapshot-000002.data"));

  // 200 requests wrote 1 KB each. The rings hold the last few, and then the slow one's 7 calls.
  const std::string perf = "perf script --itrace=ce --ns -F time,ip,sym,addr -i " + snapshot;
  EXPECT_EQ(LookupsSince(trigger.start, perf), 7);
  EXPECT_THAT(LookupsSince({}, perf), testing::AllOf(testing::Gt(3000), testing::Lt(80 * 3000)));

  const std::string streamed = subscriber.Wait().out;
  EXPECT_THAT(streamed.substr(0, streamed.find('\n')), HasSubstr("trigger: handle_request > 2s"));
  EXPECT_EQ(streamed.find("slow-client"), std::string::npos);
  EXPECT_EQ(LookupsSince(trigger.start, "cat " + dir.Write("streamed", streamed)), 7);

  std::filesystem::remove(binary);
  EXPECT_EQ(LookupsSince(trigger.start, "auxreel decode --itrace=ce " + snapshot), 7);
  EXPECT_THAT(Shell("auxreel explain " + snapshot).out, HasSubstr("handle_request"));
}

TEST(FlightRecorder, FollowsAUnitAcrossARestart) {
  const TempDir dir;
  const std::string serve = "systemd-run --unit served --service-type exec /vm/bin/slow_server /no";
  ASSERT_EQ(Shell(serve).status, 0);
  Process watch("exec auxreel watch --unit served --when call:handle_request --cooldown 5s -o " +
                dir / "out");
  const auto fires_in_main_process = [&] {
    const std::string thread =
        fmt::format("thread {};", Lines(Shell("systemctl show -P MainPID served").out).at(0));
    return WaitUntil(
               [&] { return watch.err().find(thread) != std::string::npos || !watch.Running(); }) &&
           watch.Running();
  };

  ASSERT_TRUE(fires_in_main_process()) << watch.err();
  ASSERT_EQ(Shell("systemctl restart served").status, 0);
  ASSERT_TRUE(fires_in_main_process()) << watch.err();
  Shell("systemctl stop served");
}

// Its notices, from when it is armed until `steps` have run and it has said `last`.
std::string Watch(const TempDir& dir, const std::string& what, const std::string& steps,
                  const std::string& last) {
  Process watch(fmt::format("exec auxreel watch --aux-size 16K -o {} {}", dir / "out", what));
  const auto says = [&](const std::string& text) {
    return WaitUntil([&] { return CountOf(watch.err(), text) > 0 || !watch.Running(); });
  };
  EXPECT_TRUE(says("armed"));
  EXPECT_EQ(Shell(steps).status, 0);
  EXPECT_TRUE(says(last)) << watch.err();
  watch.Signal(SIGINT);
  EXPECT_EQ(watch.Wait().status, 0) << watch.err();
  return watch.err();
}

TEST(FlightRecorder, OnAllCpusAnyProcessFires) {
  const TempDir dir;
  const Process server("exec slow_server /no");
  AwaitServer(server);
  const std::string thread = fmt::format("call:handle_request, thread {};", server.pid());
  EXPECT_THAT(Watch(dir, "-a --when call:handle_request --cooldown 1h", "true", thread),
              HasSubstr(thread));
  EXPECT_THAT(Watch(dir, "-a --when signal:USR1", "trap : USR1; kill -USR1 $$", "signal:USR1, "),
              HasSubstr("snapshot-000002.data: signal:USR1"));
}

TEST(FlightRecorder, KeepsSnapshotsOnAnOverlayAsInAContainer) {
  ASSERT_EQ(Shell("stat -f -c %T /").out, "overlayfs\n");
  const Outcome outcome = Shell(
      "mkdir /kept; touch /kept/.draft-killed; auxreel watch --when exit -o /kept -- "
      "workload work=20 && auxreel decode /kept/* | grep -c step >&2 && ls -A /kept");
  EXPECT_EQ(outcome.out, "snapshot-000001.data\n") << outcome.err;
}

TEST(FlightRecorder, InACgroupOnlyItsOwnProcessesFire) {
  const TempDir dir;
  const std::string cgroup = "/sys/fs/cgroup/watched";
  // The shell starts a child that runs no program, and so is known only from its fork.
  const Process member(
      fmt::format("cd {0}; mkfifo go; mkdir {1}; echo $$ > {1}/cgroup.procs; slow_server /no & "
                  "read -r _ < go; (echo $BASHPID > child); wait",
                  dir.path(), cgroup));
  const Process outsider("exec slow_server /no");
  ASSERT_TRUE(WaitUntil([&] {
    return Shell("ps -o comm= -p $(paste -sd, " + cgroup + "/cgroup.procs) | grep slow").status ==
           0;
  }));

  // The command only sets the duration.
  const std::string calls =
      Watch(dir, "--cgroup watched --when call:handle_request --cooldown 1h -- sleep 600", "true",
            "call:handle_request, thread");
  EXPECT_EQ(CountOf(calls, "call:handle_request, thread"), 1);
  EXPECT_EQ(CountOf(calls, fmt::format("thread {};", outsider.pid())), 0);

  const std::string exits =
      Watch(dir, "--cgroup watched --when exit", "/bin/true; echo > " + dir / "go", "exit, thread");
  EXPECT_EQ(CountOf(exits, "exit, thread"), 1);
  EXPECT_THAT(exits, HasSubstr("thread " + Lines(Shell("cat " + dir / "child").out).at(0) + ";"));
}

TEST(FlightRecorder, AProcessFiresWhileItIsInTheCgroup) {
  const TempDir dir;
  const Process server("exec slow_server /no");
  AwaitServer(server);
  const auto move = [&](const char* cgroup) {
    Must(fmt::format("mkdir -p /sys/fs/cgroup/{0}; echo {1} > /sys/fs/cgroup/{0}/cgroup.procs",
                     cgroup, server.pid()));
  };
  const Process resident(
      "mkdir /sys/fs/cgroup/visited; echo $$ > /sys/fs/cgroup/visited/cgroup.procs; exec sleep "
      "600");
  ASSERT_TRUE(
      WaitUntil([] { return Shell("grep -q . /sys/fs/cgroup/visited/cgroup.procs").status == 0; }));
  Process watch(
      "exec auxreel watch --aux-size 16K --cgroup visited --when "
      "call:handle_request@/vm/bin/slow_server --cooldown 1s -o " +
      dir / "out");
  ASSERT_TRUE(Says(watch, "armed"));
  move("visited");
  ASSERT_TRUE(Says(watch, "snapshot-000001.data"));
  EXPECT_THAT(watch.err(), HasSubstr("for a moment without probes"));
  EXPECT_THAT(Must("auxreel decode --itrace=c " + dir / "out/snapshot-000001.data").out,
              HasSubstr("handle_request"));

  move("elsewhere");
  Must("sleep 1");
  watch.Signal(SIGUSR2);
  Must("sleep 3");
  watch.Signal(SIGINT);
  const std::string notices = watch.Wait().err;
  ASSERT_THAT(notices, HasSubstr(": manual"));
  EXPECT_EQ(notices.find(": call:handle_request", notices.find(": manual")), std::string::npos)
      << notices;
}

}  // namespace
}  // namespace auxreel::test
