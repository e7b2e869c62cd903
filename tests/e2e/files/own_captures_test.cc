// What `auxreel capture` writes, as stock perf reads it, and after mishaps.
#include <csignal>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "tests/e2e/files/samples.h"
#include "tests/support/as_root.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using testing::HasSubstr;

constexpr std::string_view kSampling = "-e cpu-clock:u -F 2000 -g";
constexpr std::string_view kBusy =
    "sqlite3 :memory: 'select count(*) from generate_series(1, 3e6)'";
constexpr std::string_view kTracepoints = "-e syscalls:sys_enter_write -e sched:sched_switch";

class OwnCapture : public testing::Test {
 protected:
  // In the test's folder, and with tracefs mounted where only this command sees it.
  [[nodiscard]] std::string Within(std::string_view command) const {
    const std::string script = folder.Write(
        fmt::format("script{}", std::hash<std::string_view>()(command)),
        fmt::format(
            "set -o pipefail; cd {}\n"
            "[ -d /sys/kernel/tracing/events ] || mount -t tracefs none /sys/kernel/tracing\n{}",
            folder.path(), command));
    return "exec unshare --mount bash " + script;
  }

  [[nodiscard]] Outcome Run(std::string_view command) const { return Shell(Within(command)); }

  [[nodiscard]] std::vector<std::string> Decoded(std::string_view name, int status = 0) const {
    const Outcome decoded = Shell("auxreel decode --format jsonl " + folder / name);
    EXPECT_EQ(decoded.status, status) << decoded.err;
    if (status == 3) {
      EXPECT_THAT(decoded.err, HasSubstr("offset"));
    }
    return OurSamples(decoded.out);
  }

  void ExpectPerfAccepts(std::string_view name, std::string_view program) const {
    const std::string path = folder / name;
    const std::vector<std::string> ours = Decoded(name);
    EXPECT_GE(ours.size(), 5);
    EXPECT_EQ(Difference(ours, PerfsSamples(path)), "");
    const Outcome report = Shell(PerfOn(path, "report --stdio --header -g none --sort comm"));
    EXPECT_EQ(report.status, 0) << report.err;
    EXPECT_THAT(report.out, HasSubstr(program));
    const Outcome ids = Shell(PerfOn(path, "buildid-list"));
    EXPECT_EQ(ids.status, 0) << ids.err;
    if (IsPipeFormat(path)) return;  // There perf lists only what uncompressed samples hit.
    EXPECT_THAT(ids.out, testing::ContainsRegex(fmt::format("[0-9a-f]{{40}} /.*/{}", program)));
  }

  // What a damaged file holds goes to perf through our conversion.
  void ExpectSalvaged(std::string_view name) const {
    const std::vector<std::string> ours = Decoded(name, 3);
    EXPECT_GE(ours.size(), 5);
    EXPECT_EQ(Run(fmt::format("auxreel decode {} --format perf -o whole", name)).status, 3);
    EXPECT_EQ(Difference(ours, PerfsSamples(folder / "whole")), "");
  }

  TempDir folder;
};

TEST_F(OwnCapture, PerfAcceptsPlainCompressedAndPiped) {
  if (RanAgainAsRoot()) return;
  for (const char* output :
       {"-o f -- {}", "-z -o f -- {}", "-o - -- sh -c \"{} >&2\" > f",
        "-z -o - -- sh -c \"{} >&2\" > f", "-o f.zst -- {} && zstd -qdf f.zst"}) {
    SCOPED_TRACE(output);
    const Outcome captured = Run(
        fmt::format("auxreel capture {} {}", kSampling, fmt::format(fmt::runtime(output), kBusy)));
    ASSERT_EQ(captured.status, 0) << captured.err;
    ExpectPerfAccepts("f", "sqlite3");
  }
}

TEST_F(OwnCapture, PerfAcceptsTracepoints) {
  if (RanAgainAsRoot()) return;
  for (const char* output : {"-o f", "-o - > f"}) {
    const Outcome captured =
        Run(fmt::format("auxreel capture {} {} -- dd if=/dev/zero of=/dev/null bs=77 count=20",
                        kTracepoints, output));
    ASSERT_EQ(captured.status, 0) << captured.err;
    ExpectPerfAccepts("f", "dd");
    EXPECT_THAT(Shell(PerfOn(folder / "f", "script")).out,
                testing::ContainsRegex("count(: 0x0*4d|=77)"));
  }
}

TEST_F(OwnCapture, PerfAcceptsIntelPt) {
  for (const char* output : {"-o f", "-z -o f", "-o f.zst"}) {
    SCOPED_TRACE(output);
    const Outcome captured = Shell(fmt::format(
        "cd {} && auxreel capture --emulate {} -- /bin/true && ([ ! -e f.zst ] || zstd -qdf f.zst)",
        folder.path(), output));
    ASSERT_EQ(captured.status, 0) << captured.err;
    EXPECT_EQ(captured.err.find("leaves raw trace uncompressed") != std::string::npos,
              output[1] == 'z');

    const std::string path = folder / "f";
    const auto ours =
        FromJsonl(Shell("auxreel decode --itrace=c --format jsonl " + path).out, ".ip | hex");
    EXPECT_GT(ours.size(), 100);
    EXPECT_EQ(Difference(ours, Squeezed(Shell(PerfOn(path, "script --itrace=c -F ip")).out)), "");
    EXPECT_THAT(Shell(PerfOn(path, "report --stdio --itrace=i100i -g none")).out,
                HasSubstr("ld-linux"));
    EXPECT_THAT(Shell(PerfOn(path, "buildid-list")).out,
                testing::ContainsRegex("[0-9a-f]{40} /.*/true"));
  }
}

TEST_F(OwnCapture, AKilledRecorderLeavesTracepointsAndCompressionReadable) {
  if (RanAgainAsRoot()) return;
  const Process writer("while :; do echo; sleep 0.01; done > /dev/null");
  for (const std::string output : {"-o f", "-z -o f", "-o f.zst"}) {
    SCOPED_TRACE(output);
    const std::string name = output.substr(output.rfind(' ') + 1);
    Process recorder(Within(fmt::format("rm -f f; exec auxreel capture {} -p {} {}", kTracepoints,
                                        writer.pid(), output)));
    const auto lines = [&] { return Shell("auxreel decode " + folder / name).out; };
    ASSERT_TRUE(WaitUntil([&] {
      return Shell(fmt::format("grep -q auxreel /proc/{}/comm", recorder.pid())).status == 0 &&
             Lines(lines()).size() >= 20;
    })) << recorder.err();
    recorder.Signal(SIGKILL);
    EXPECT_EQ(recorder.Wait().status, 128 + SIGKILL);
    EXPECT_THAT(lines(), HasSubstr("prev_comm=bash"));
    ExpectSalvaged(name);
  }
}

TEST_F(OwnCapture, AFullDiskLeavesAllThatFitted) {
  if (RanAgainAsRoot()) return;
  const Outcome captured = Run(
      fmt::format("mkdir small; mount -t tmpfs -o size=256k none small\n"
                  "auxreel capture {} -o small/f -- dd if=/dev/zero of=/dev/null bs=1 count=50000\n"
                  "status=$?; cp small/f f; exit $status",
                  kTracepoints));
  EXPECT_EQ(captured.status, 1);
  EXPECT_THAT(captured.err, HasSubstr("No space left on device"));
  ExpectSalvaged("f");
}

TEST_F(OwnCapture, ARunThatFailsToStartLeavesAnExistingFileAlone) {
  const std::string path = folder.Write("perf.data", "precious");
  for (const char* command : {"capture -e no-such-event -o perf.data -- true",
                              "capture --emulate -o perf.data -- /no/such/program",
                              "decode /etc/passwd --format perf -o perf.data",
                              "decode /etc/passwd -o perf.data", "dump /etc/passwd -o perf.data"}) {
    EXPECT_NE(Shell(fmt::format("cd {} && auxreel {}", folder.path(), command)).status, 0)
        << command;
    EXPECT_EQ(ReadFile(path), "precious") << command;
  }
}

}  // namespace
}  // namespace auxreel::test
