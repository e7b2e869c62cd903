#include "kernel-iface/emulator/emulated_source.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <set>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "proto/event/events.h"
#include "tests/oracle/libipt.h"
#include "tests/oracle/true_path.h"
#include "tests/support/as_root.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel {
namespace {

using namespace std::chrono_literals;
using test::BuildPath;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;

constexpr std::uint32_t kInterrupted =
    branch_flag::kBranch | branch_flag::kAsync | branch_flag::kTraceEnd;

// Passes batches on, keeps their records, and holds each record to the earlier watermarks.
class Witness final : public Source {
 public:
  explicit Witness(std::unique_ptr<Source> source) : source_(std::move(source)) {}

  Result<std::optional<Batch>> Next() override {
    auto next = source_->Next();
    if (!next || !*next) return next;
    const Batch& batch = **next;
    if (batch.session) attr_ = batch.session->events[0].attr;
    for (const Record record : Records(buffers_.emplace_back(batch.records))) {
      records.push_back(ParseSideband(attr_, record).value());
      EXPECT_GE(records.back().id.time, watermark) << "record of type " << record.type();
    }
    EXPECT_GE(batch.records_until, watermark);
    watermark = batch.records_until;
    return next;
  }
  void Stop() override { source_->Stop(); }
  [[nodiscard]] SourceStatus Status() const override { return source_->Status(); }
  std::vector<std::string> TakeNotices() override { return source_->TakeNotices(); }

  template <typename Body>
  [[nodiscard]] std::vector<Body> All() const {
    std::vector<Body> bodies;
    for (const Sideband& record : records) {
      if (const auto* body = std::get_if<Body>(&record.body)) bodies.push_back(*body);
    }
    return bodies;
  }

  std::vector<Sideband> records;
  PerfTime watermark;

 private:
  std::unique_ptr<Source> source_;
  std::vector<Bytes> buffers_;
  Attr attr_;
};

class Emulator : public testing::Test {
 protected:
  void SetUp() override { setenv(kTruePathVariable, (dir_ / "truth").c_str(), 1); }
  void TearDown() override { unsetenv(kTruePathVariable); }

  void Start(const CaptureSpec& spec, int stdin_fd = -1) {
    const UniqueFd out = OpenFile(dir_ / "out", O_WRONLY | O_CREAT | O_TRUNC).value();
    auto source = OpenEmulatedSource(spec, {.stdin_fd = stdin_fd, .stdout_fd = out.get()});
    ASSERT_TRUE(source) << source.error().message;
    source_.emplace(*std::move(source));
  }

  // Records to the end, and expects libipt to find the true path in the packets.
  void Record(const CaptureSpec& spec) {
    ASSERT_NO_FATAL_FAILURE(Start(spec));
    traces_ = test::ReadThreadTraces(*source_).value();
    truth_ = test::ReadTruePath(dir_ / "truth").value();
    const auto decoded = test::LibiptBranches(traces_);
    ASSERT_TRUE(decoded) << decoded.error().message;
    EXPECT_EQ(test::FirstDifference(*decoded, truth_), "");
    EXPECT_GT(truth_.size(), 1000);
  }

  std::string Output() { return ReadFile(dir_ / "out").value(); }
  int ExitStatus() { return source_->Status().exit_status.value_or(-1); }

  std::vector<std::string> Names(bool exec) {
    std::vector<std::string> names;
    for (const auto& comm : source_->All<CommRecord>()) {
      if (comm.exec == exec) names.emplace_back(comm.name);
    }
    return names;
  }

  std::string Script(const std::string& name, const std::string& text) {
    std::string path = dir_.Write(name, text);
    chmod(path.c_str(), 0755);
    return path;
  }

  test::TempDir dir_;
  std::optional<Witness> source_;
  test::ThreadTraces traces_;
  std::vector<TrueBranch> truth_;
};

std::string Refusal(const CaptureSpec& spec) {
  const auto source = OpenEmulatedSource(spec);
  return source ? "accepted" : source.error().message;
}

TEST_F(Emulator, TracesThreadsAndSignals) {
  Record({.command = {BuildPath("tests/programs/threads_and_signals")}});

  EXPECT_EQ(Output(), "20 alarms, 34 other signals\n");
  EXPECT_EQ(traces_.threads.size(), 4);
  EXPECT_EQ(source_->All<ForkRecord>().size(), 3);
  EXPECT_EQ(source_->All<ExitRecord>().size(), 4);
  EXPECT_THAT(Names(false), IsSupersetOf({"worker-0", "worker-1", "worker-2"}));
  EXPECT_GE(std::ranges::count(truth_, kInterrupted, &TrueBranch::flags), 2);
}

TEST_F(Emulator, EveryTermGivesASoundTrace) {
  std::set<std::size_t> sizes;
  const char* const events[] = {"intel_pt//",          "intel_pt/cyc/u",
                                "intel_pt/noretcomp/", "intel_pt/cyc,cyc_thresh=6/u",
                                "intel_pt/tsc=0/u",    "intel_pt/mtc_period=0,psb_period=0/u"};
  for (const char* event : events) {
    SCOPED_TRACE(event);
    Record({.command = {"/bin/true"}, .events = {{event}}});
    sizes.insert(traces_.threads.at(0).bytes.size());
  }
  EXPECT_EQ(sizes.size(), std::size(events));
}

TEST_F(Emulator, WaitsWhenItsRingIsFull) {
  Record({.command = {"sqlite3", ":memory:", "select 6 * 7"}, .aux_size = 128 << 10});

  EXPECT_EQ(Output(), "42\n");
  EXPECT_GT(truth_.size() * sizeof(std::uint32_t), 2 * (128 << 10));
}

TEST_F(Emulator, RunsTheSamePathEachTime) {
  Record({.command = {"/bin/echo", "again"}});
  std::vector<TrueBranch> first = truth_;
  Record({.command = {"/bin/echo", "again"}});

  for (TrueBranch& branch : first) branch.tid = truth_.front().tid;
  EXPECT_EQ(test::FirstDifference(truth_, first), "");
}

TEST_F(Emulator, CrashKeepsItsLastBranch) {
  Record({.command = {"sh", "-c", "ulimit -c 0; exec " + BuildPath("tests/programs/crasher")}});

  EXPECT_EQ(ExitStatus(), 128 + SIGSEGV);
  EXPECT_EQ(truth_.back().flags, kInterrupted);
  EXPECT_EQ(source_->All<ExitRecord>().size(), 1);
}

TEST_F(Emulator, FollowsAScriptThroughForkAndExec) {
  const std::string inner = Script("inner", "#!/bin/sh -e\necho \"$0 $1\" | tr a-z A-Z\n");
  const std::string outer = Script("a,b", "#! " + inner + "\n");
  Record({.command = {"sh", "-c", "/no/such/program 2>&-; " + outer + " | tail -c 5; exit 7"}});

  EXPECT_EQ(Output(), "/A,B\n");
  EXPECT_EQ(ExitStatus(), 7);
  EXPECT_THAT(Names(true), testing::UnorderedElementsAre("sh", "a,b", "tr", "tail"));
  EXPECT_EQ(source_->All<ExitRecord>().size(), source_->All<ForkRecord>().size() + 1);
  EXPECT_THAT(source_->TakeNotices(), IsEmpty());
}

TEST_F(Emulator, SaysWhenAProgramGoesOnUntraced) {
  const std::string source = dir_.Write("exit5.s", "movl $1, %eax; movl $5, %ebx; int $0x80\n");
  const std::string program = dir_ / "exit5";
  ASSERT_EQ(
      test::Shell(fmt::format("as --32 -o {0}.o {1} && ld -m elf_i386 -e 0x8049000 -o {0} {0}.o",
                              program, source))
          .status,
      0);
  if (test::Shell(program).status != 5) GTEST_SKIP() << "this kernel runs no 32-bit programs";
  Record({.command = {"env", program}});

  EXPECT_EQ(ExitStatus(), 5);
  EXPECT_THAT(source_->TakeNotices(), ElementsAre(HasSubstr("goes on untraced")));
}

TEST_F(Emulator, ThreadsComeAndGoWithoutLimit) {
  Start({.command = {BuildPath("tests/programs/many_threads"), "1200", "1"}});

  EXPECT_EQ(test::ReadThreadTraces(*source_)->threads.size(), 1201);
  EXPECT_THAT(source_->TakeNotices(), IsEmpty());
}

TEST_F(Emulator, RefusesOneThreadTooMany) {
  Start({.command = {BuildPath("tests/programs/many_threads"), "1", "1024"}});

  ASSERT_TRUE(test::ReadThreadTraces(*source_));
  EXPECT_EQ(source_->All<ForkRecord>().size(), 1023);
  EXPECT_THAT(source_->TakeNotices(), ElementsAre(HasSubstr("at most 1024 threads")));
  EXPECT_EQ(ExitStatus(), 1);
}

TEST_F(Emulator, SleepTakesItsRealTime) {
  Record({.command = {"sleep", "0.2"}});

  EXPECT_GE(source_->records.back().id.time.ns - source_->records.front().id.time.ns, 190'000'000);
}

TEST_F(Emulator, WatermarksAdvanceWhileTheProgramWaits) {
  int ends[2];
  ASSERT_EQ(pipe2(ends, O_CLOEXEC), 0);
  const UniqueFd input(ends[0]);
  const UniqueFd never_written(ends[1]);
  Start({.command = {"cat"}}, input.get());

  for (int quiet_advances = 0; quiet_advances < 5;) {
    const PerfTime before = source_->watermark;
    const Batch batch = source_->Next().value().value();
    quiet_advances += batch.trace.empty() && batch.trace_until > before ? 1 : 0;
  }
  source_->Stop();
  while (source_->Next().value()) {
  }
  EXPECT_EQ(source_->watermark, kEndOfTime);
  EXPECT_EQ(ExitStatus(), 0);
}

TEST_F(Emulator, DurationEndsTheCommand) {
  Start({.command = {"sleep", "1000"}, .duration = 100ms});
  while (source_->Next().value()) {
  }
  EXPECT_EQ(ExitStatus(), 0);
}

TEST_F(Emulator, RunsACommandAsAnotherUserThroughExec) {
  if (test::RanAgainAsRoot()) return;
  if (test::Shell("setpriv --reuid 61001 test -x " + FindEmulator().value()).status != 0) {
    GTEST_SKIP() << "other users cannot reach this build";
  }
  const UniqueFd out = OpenFile(dir_ / "out", O_WRONLY | O_CREAT).value();
  source_.emplace(OpenEmulatedSource(
                      {.command = {"env", "grep", "-E", "Uid|Groups|CapPrm", "/proc/self/status"}},
                      {.stdout_fd = out.get(), .user = FileRights{61001, 61001, {7}}})
                      .value());

  EXPECT_EQ(test::ReadThreadTraces(*source_)->threads.size(), 2);
  EXPECT_EQ(Output(), "Uid:\t61001\t61001\t61001\t61001\nGroups:\t7 \nCapPrm:\t0000000000000000\n");
}

TEST(EmulatorRefusal, NamesTheCause) {
  const std::vector<std::string> command = {"true"};
  EXPECT_THAT(Refusal({}), HasSubstr("needs a command"));
  EXPECT_THAT(Refusal({.command = {"no-such-command"}}), HasSubstr("no such command"));
  EXPECT_THAT(Refusal({.command = {"/etc/passwd"}}), HasSubstr("Permission denied"));
  EXPECT_THAT(Refusal({.command = command, .pids = {1}}), HasSubstr("-p"));
  EXPECT_THAT(Refusal({.command = command, .events = {{"cycles"}}}), HasSubstr("'cycles'"));
  EXPECT_THAT(Refusal({.command = command, .events = {{"intel_pt//k"}}}), HasSubstr("TERMS/u"));
  EXPECT_THAT(Refusal({.command = command, .events = {{"intel_pt/cyk/"}}}), HasSubstr("'cyk'"));
  EXPECT_THAT(Refusal({.command = command, .events = {{"intel_pt/psb_period=16/"}}}),
              HasSubstr("0 to 15"));
}

TEST(EmulatorProbe, FindsTheTool) {
  EXPECT_THAT(ProbeEmulator().value(), HasSubstr("auxreel-emulator"));
}

}  // namespace
}  // namespace auxreel
