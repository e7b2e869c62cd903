// What `auxreel decode` finds in an emulated capture is what the program did, what libipt finds,
// and what perf finds.

#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/text.h"
#include "proto/event/events.h"
#include "proto/perfdata/replay.h"
#include "tests/oracle/libipt.h"
#include "tests/oracle/true_path.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string Program(const std::string& name) { return BuildPath("tests/programs/" + name); }

// Branches with their times in place of the instruction counts, which samples do not have.
using TimedPath = std::vector<TrueBranch>;

TimedPath ReadSamples(const std::string& path) {
  TimedPath branches;
  const auto file = ReplaySource::Open(path).value();
  const auto session = file->session();
  while (const auto batch = file->Next().value()) {
    for (const Record record : Records(batch->records)) {
      if (record.type() != PERF_RECORD_SAMPLE) continue;
      const Attr& attr = session->events[session->events.FindOwner(record).value()].attr;
      const Sample sample = ParseSample(attr, record).value();
      branches.push_back({sample.ip, sample.addr, sample.time.ns, sample.tid,
                          Load<std::uint32_t>(sample.raw.data())});
    }
  }
  return branches;
}

// perf's words for flags, such as "jcc" and "tr end  syscall". Nothing for a word that is not here.
std::uint32_t ParsePerfFlags(std::string_view text) {
  namespace flag = branch_flag;
  using Word = std::pair<std::string_view, unsigned>;
  static constexpr Word kWords[] = {{"strt", flag::kTraceBegin},
                                    {"end", flag::kTraceEnd},
                                    {"jcc", flag::kConditional},
                                    {"call", flag::kCall},
                                    {"return", flag::kReturn},
                                    {"syscall", flag::kCall | flag::kSyscall},
                                    {"int", flag::kCall | flag::kInterrupt},
                                    {"async", flag::kAsync},
                                    {"jmp", 0},
                                    {"tr", 0}};
  std::uint32_t flags = flag::kBranch;
  for (const std::string_view word : Split(text, ' ')) {
    const auto* known = std::ranges::find(kWords, word, &Word::first);
    if (known == std::end(kWords)) return 0;
    flags |= known->second;
  }
  return flags;
}

// Lines such as "  7  1.000000030:   jcc    400123 =>   400100".
TimedPath ParsePerfScript(std::string_view output) {
  TimedPath branches;
  for (const std::string_view line : Split(output, '\n')) {
    const auto words = Split(line, ' ');
    TrueBranch& branch = branches.emplace_back();
    if (words.size() < 6 || words.end()[-2] != "=>") {
      ADD_FAILURE() << "perf says: " << line;
      break;
    }
    std::string time(words[1]);
    std::erase_if(time, [](char c) { return c == '.' || c == ':'; });
    branch = {.from = ParseUnsigned(words.end()[-3], 16).value(),
              .to = ParseUnsigned(words.back(), 16).value(),
              .instructions = ParseUnsigned(time, 10).value(),
              .tid = static_cast<std::int32_t>(ParseUnsigned(words[0]).value()),
              .flags = ParsePerfFlags({words[2].begin(), words.end()[-3].begin()})};
  }
  return branches;
}

std::vector<TrueBranch> AddressesAndFlags(std::vector<TrueBranch> path) {
  for (TrueBranch& branch : path) branch.instructions = 0;
  return path;
}

// Runs a program on the real CPU. Each round of a REP stops at the same address, and counts once.
std::uint64_t CountBySingleStepping(const std::string& program) {
  const pid_t child = fork();
  if (child == 0) {
    ptrace(PTRACE_TRACEME, 0, nullptr, nullptr);
    _exit(execl(program.c_str(), program.c_str(), nullptr));
  }
  std::uint64_t count = 0;
  std::uint64_t previous = 0;
  for (int status = 0; waitpid(child, &status, 0) == child && WIFSTOPPED(status);) {
    user_regs_struct registers{};
    ptrace(PTRACE_GETREGS, child, nullptr, &registers);
    count += std::exchange(previous, registers.rip) != registers.rip ? 1 : 0;
    ptrace(PTRACE_SINGLESTEP, child, nullptr, nullptr);
  }
  return count;
}

class EmulatedCapture : public testing::Test {
 protected:
  Outcome Capture(const std::string& command, const std::string& options = "") {
    return Shell(fmt::format("ulimit -c 0; {}={} auxreel capture --emulate {} -o {} -- {}",
                             kTruePathVariable, dir_ / "truth", options, capture_, command));
  }

  std::string Calls() { return Shell("auxreel decode --itrace=cre " + capture_).out; }

  void ExpectAllDecodersAgree() {
    const auto truth = ReadTruePath(dir_ / "truth").value();
    ASSERT_GT(truth.size(), 1000);

    const auto libipt =
        LibiptBranches(ReadThreadTraces(*ReplaySource::Open(capture_).value()).value());
    ASSERT_TRUE(libipt) << libipt.error().message;
    EXPECT_EQ(FirstDifference(*libipt, truth), "") << "libipt against the true path";

    const Outcome perf =
        Shell("perf script --itrace=be --ns -F tid,time,flags,ip,addr -i " + capture_);
    ASSERT_EQ(perf.status, 0) << perf.err;
    const TimedPath perfs = ParsePerfScript(perf.out);
    EXPECT_EQ(FirstDifference(AddressesAndFlags(perfs), AddressesAndFlags(truth)), "")
        << "perf against the true path";

    const Outcome decode = Shell(
        fmt::format("auxreel decode {} --itrace=be --format perf -o {}", capture_, dir_ / "ours"));
    ASSERT_EQ(decode.status, 0) << decode.err;
    const TimedPath ours = ReadSamples(dir_ / "ours");
    EXPECT_EQ(FirstDifference(AddressesAndFlags(ours), AddressesAndFlags(truth)), "")
        << "ours against the true path";
    EXPECT_EQ(FirstDifference(ours, perfs), "") << "ours against perf, with times for counts";
    EXPECT_TRUE(std::ranges::is_sorted(ours, {}, &TrueBranch::instructions));
  }

  TempDir dir_;
  const std::string capture_ = dir_ / "perf.data";
};

TEST_F(EmulatedCapture, Sqlite) {
  EXPECT_EQ(Capture("sqlite3 :memory: 'create table t(n); insert into t values (6), (36); "
                    "select sum(n) from t'")
                .out,
            "42\n");
  ExpectAllDecodersAgree();
}

TEST_F(EmulatedCapture, Python) {
  EXPECT_EQ(Capture("/usr/bin/python3 -I -S -c 'print(sum(n * n for n in range(9)))'").out,
            "204\n");
  ExpectAllDecodersAgree();
}

TEST_F(EmulatedCapture, ZstdKeepsItsStdio) {
  ASSERT_EQ(Shell("seq 5000 > " + dir_ / "numbers").status, 0);
  EXPECT_EQ(Capture(fmt::format("zstd -c < {0} | zstd -d | cmp - {0}", dir_ / "numbers")).status,
            0);
  ExpectAllDecodersAgree();
}

TEST_F(EmulatedCapture, ThreadsAndSignals) {
  EXPECT_EQ(Capture(Program("threads_and_signals")).out, "20 alarms, 34 other signals\n");
  ExpectAllDecodersAgree();
  EXPECT_THAT(Calls(), testing::ContainsRegex("worker-2[^\n]*OnUser"));
}

TEST_F(EmulatedCapture, WithCycleCounts) {
  EXPECT_EQ(Capture(Program("threads_and_signals"), "-e intel_pt/cyc/u").status, 0);
  ExpectAllDecodersAgree();
}

TEST_F(EmulatedCapture, WithoutReturnCompressionOrMtc) {
  EXPECT_EQ(Capture("/bin/true", "-e intel_pt/noretcomp,mtc=0/u").status, 0);
  ExpectAllDecodersAgree();
}

TEST_F(EmulatedCapture, LibraryLoadedByAnotherThread) {
  EXPECT_EQ(Capture(Program("dlopener") + " " + Program("libanswer.so")).out, "42\n");
  ExpectAllDecodersAgree();
  EXPECT_THAT(Calls(), HasSubstr("Answer"));
}

TEST_F(EmulatedCapture, CrashKeepsItsLastCall) {
  EXPECT_EQ(Capture(Program("crasher")).status, 128 + SIGSEGV);
  ExpectAllDecodersAgree();
  const auto lines = Lines(Calls());
  EXPECT_THAT(lines.end()[-2], testing::ContainsRegex("Doomed.*LastWords"));
}

TEST_F(EmulatedCapture, FaultsThatAHandlerResumes) {
  EXPECT_EQ(Capture(Program("resumed_faults")).status, 0);
  ExpectAllDecodersAgree();
}

TEST_F(EmulatedCapture, VforkAndExecOfEveryKind) {
  EXPECT_EQ(Capture(Program("spawner")).status, 0);
  ExpectAllDecodersAgree();
}

TEST_F(EmulatedCapture, CountsTheInstructionsThatSingleSteppingDoes) {
  ASSERT_EQ(Capture(Program("stepped")).status, 0) << "it has found that it runs on Valgrind";
  ExpectAllDecodersAgree();
  const std::uint64_t stepped = CountBySingleStepping(Program("stepped"));
  const auto traces = ReadThreadTraces(*ReplaySource::Open(capture_).value()).value();
  EXPECT_EQ(LibiptInstructionCount(traces).value(), stepped);
  EXPECT_EQ(Lines(Must("auxreel decode --itrace=i0ns " + capture_).out).size(), stepped);
}

// Neither perf nor libipt is given the bytes of such code.
TEST_F(EmulatedCapture, RewrittenCodeIsDecodedFromTheBytesThatRanLiveAndFromAFile) {
  const auto expect_true_path = [&](const std::string& samples) {
    EXPECT_EQ(FirstDifference(AddressesAndFlags(ReadSamples(samples)),
                              AddressesAndFlags(ReadTruePath(dir_ / "truth").value())),
              "");
  };
  EXPECT_EQ(Capture(Program("rewriter"), "--itrace=be").out, "26 even, 26 odd\n");
  expect_true_path(capture_);

  EXPECT_EQ(Capture(Program("rewriter")).out, "26 even, 26 odd\n");
  Must(fmt::format("auxreel decode {} --itrace=be --format perf -o {}", capture_, dir_ / "ours"));
  expect_true_path(dir_ / "ours");
  EXPECT_THAT(Must("perf script --itrace=cr -F sym,ip -i " + capture_).out, HasSubstr("main"));
}

TEST_F(EmulatedCapture, ScriptWithAPipelineAndAnExec) {
  const std::string script = dir_.Write(
      "script", "#!/bin/sh\necho \"$1\" | tr a-z A-Z | cat\necho oops >&2\nexec sh -c 'exit 9'\n");
  ASSERT_EQ(Shell("chmod +x " + script).status, 0);

  const Outcome outcome = Capture(script + " 'two words'");
  EXPECT_EQ(outcome.out, "TWO WORDS\n");
  EXPECT_THAT(outcome.err, HasSubstr("oops"));
  EXPECT_THAT(outcome.err, Not(HasSubstr("untraced")));
  EXPECT_EQ(outcome.status, 9);
  ExpectAllDecodersAgree();
}

TEST_F(EmulatedCapture, DecodingWhileItRunsGivesTheTruePathInTimeOrder) {
  const std::string command =
      fmt::format("sh -c '{0} | cat; sleep 0.1; {0} & {0}; wait'", Program("threads_and_signals"));
  ASSERT_EQ(Capture(command, "--itrace=be").status, 0);

  const TimedPath ours = ReadSamples(capture_);
  EXPECT_EQ(FirstDifference(AddressesAndFlags(ours),
                            AddressesAndFlags(ReadTruePath(dir_ / "truth").value())),
            "");
  EXPECT_TRUE(std::ranges::is_sorted(ours, {}, &TrueBranch::instructions));
}

TEST_F(EmulatedCapture, ChildOutlivesTheRecording) {
  const std::string go = dir_ / "go";
  const std::string done = dir_ / "done";
  ASSERT_EQ(Shell("mkfifo " + go).status, 0);
  Process capture(
      fmt::format("auxreel capture --emulate --aux-size 64K -o {} -- sh -c '(read x < {}; i=0; "
                  "while [ $i -lt 5000 ]; do i=$((i + 1)); done; /bin/echo $x > {}) &'",
                  capture_, go, done));
  ASSERT_TRUE(WaitUntil([&] { return !capture.Running(); }));

  ASSERT_EQ(Shell("echo alive > " + go).status, 0);
  EXPECT_TRUE(WaitUntil([&] { return Shell("cat " + done).out == "alive\n"; }));
}

}  // namespace
}  // namespace auxreel::test
