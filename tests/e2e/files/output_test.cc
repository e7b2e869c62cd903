// -o destroys nothing, a failure of ours spares the command, and messages escape what they quote.
#include <cstdlib>

#include <gmock/gmock.h>

#include "base/result.h"
#include "tests/support/as_root.h"
#include "tests/support/daemon.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/support/sanitized.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Output : public testing::Test {
 protected:
  void SetUp() override {
    Must(Here(fmt::format("cp {} .; auxreel capture --emulate -o in.data -- ./ticker 2000",
                          BuildPath("tests/programs/ticker"))));
  }

  [[nodiscard]] std::string Here(const std::string& command) const {
    return fmt::format("cd {}; export HOME=$PWD; {}", folder.path(), command);
  }
  [[nodiscard]] Outcome Run(const std::string& command) const { return Shell(Here(command)); }

  TempDir folder;
};

constexpr std::array kReaders{"decode",
                              "decode --format jsonl",
                              "decode --format perf",
                              "export --format perfetto",
                              "export --format flamegraph",
                              "export --format pprof"};

TEST_F(Output, ACaptureNeverReplacesAFileOfItsCommand) {
  folder.Write("file", "#!/bin/sh\n");
  Must(Here("chmod +x file; ln file link"));
  for (const char* command : {"./file", "file", "./link", "cat <file", "cat link"}) {
    const Outcome refused =
        Run(fmt::format("PATH=$PWD:$PATH; auxreel capture --emulate -o file -- {}", command));
    EXPECT_EQ(refused.status, 2) << command;
    EXPECT_THAT(refused.err, HasSubstr("that the command runs or is given")) << command;
    EXPECT_EQ(Run("cat file").out, "#!/bin/sh\n") << command;
  }
  EXPECT_EQ(Run("auxreel capture --emulate -o in.data -- true in.data").status, 0);
}

TEST_F(Output, AWriteThatFailsLeavesTheOldFileAndNothingElse) {
  if (kThreadSanitized) GTEST_SKIP() << "TSan writes a file of its own before main()";
  for (const char* command : kReaders) {
    folder.Write("out/file", "precious");
    const Outcome failed =
        Run(fmt::format("(ulimit -f 0; auxreel {} in.data -o out/file) 2>&1 | cat", command));
    EXPECT_EQ(failed.status, 1) << command << failed.out;
    EXPECT_EQ(Run("ls -A out; cat out/file").out, "file\nprecious") << command;
  }
}

TEST_F(Output, ARecordingThatFailsLeavesTheOldFileAndWhatItHad) {
  if (RanAgainAsRoot()) return;
  for (const char* format : {"perf", "text"}) {
    Must(Here("rm -rf out"));
    folder.Write("out/file", "precious");
    const Outcome failed = Run(fmt::format(
        "ulimit -f 8; auxreel capture -e cpu-clock --format {} -o out/file -- sqlite3 :memory: "
        "'select count(*) from generate_series(1, 2e7)'",
        format));
    EXPECT_EQ(failed.status, 1);
    EXPECT_THAT(failed.err, HasSubstr("file.partial"));
    EXPECT_EQ(Run("ls -A out; cat out/file").out, "file\nfile.partial\nprecious");
  }
}

TEST_F(Output, AnInputIsNeverReplacedUnderAnyName) {
  Must(Here("cp in.data copy; cp ticker program; ln in.data hard; ln -s in.data soft"));
  for (const char* command : kReaders) {
    for (const char* files : {"in.data -o ./in.data", "in.data -o hard", "in.data -o soft",
                              "- -o in.data <in.data", "in.data -o ticker"}) {
      EXPECT_EQ(Run(fmt::format("auxreel {} {}", command, files)).status, 2) << command << files;
    }
  }
  EXPECT_EQ(Run("auxreel timechart in.data -o hard").status, 2);
  EXPECT_EQ(Run("cmp in.data copy && cmp ticker program").status, 0);
}

TEST_F(Output, WhatIsSalvagedFromADamagedInputKeepsBothTheOldFileAndTheInput) {
  Must(Here("head -c -1000 in.data >out.old; cp out.old copy; echo precious >out"));
  EXPECT_EQ(Run("auxreel decode out.old -o out").status, 3);
  EXPECT_EQ(Run("cmp out.old copy && grep -q tick out && cat out.old.2").out, "precious\n");
}

TEST_F(Output, APartOfAFolderIsAnInputToo) {
  if (RanAgainAsRoot()) return;
  Must(Here("perf record -q -N --threads -e cpu-clock -o parts ./ticker 2000; cp -r parts copy"));
  for (const char* part : {"data", "data.0", "data.999"}) {
    EXPECT_EQ(Run(fmt::format("auxreel export parts --format folded -o parts/{}", part)).status, 2);
  }
  EXPECT_EQ(Run("diff -r parts copy").status, 0);
}

TEST_F(Output, AFullDiskSparesTheCommandWhichIsWaitedFor) {
  if (RanAgainAsRoot()) return;
  // It goes on only once the failure has been told.
  folder.Write("job", "until grep -q 'No space' err; do :; done; ./ticker 10; echo survived >end");
  for (const char* options : {"-e cpu-clock", "-e cpu-clock --format text", "--emulate"}) {
    const Outcome failed = Run(fmt::format(
        "rm -f end; auxreel capture {} -o /dev/full -- sh job 2>err; echo $?; cat end", options));
    EXPECT_THAT(failed.out, testing::EndsWith("1\nsurvived\n")) << options << Run("cat err").out;
  }
}

TEST_F(Output, AReaderWhoLeavesEndsTheCommand) {
  if (RanAgainAsRoot()) return;
  for (const char* format : {"perf", "text"}) {
    Must(
        Here(fmt::format("auxreel capture -e cpu-clock --format {} -o - -- "
                         "sh -c 'echo $$ >pid; while :; do :; done' | head -c 20000 >/dev/null",
                         format)));
    EXPECT_TRUE(
        WaitUntil([&] { return Run("grep -s 'State:.R' /proc/$(<pid)/status").status != 0; }));
  }
}

TEST_F(Output, ANameCannotMoveTheTerminalOrForgeAMessage) {
  const std::string name = R"(name=$'p\e[31m\e]0;TITLE\a\r\nauxreel: forged'; )";
  Must(Here(name + R"(cp ticker "$name"; auxreel capture --emulate --no-code -- "./$name" 1; )"
                   R"(rm "$name")"));
  for (const char* command :
       {"decode perf.data", "report perf.data", "dump perf.data", R"(decode "$name")",
        R"(decode in.data -o "$name/out")", R"(capture --emulate -- "./$name")", R"("$name")",
        R"(decode in.data --format "$name")", R"(status --socket "$name")"}) {
    const Outcome outcome = Run(name + "auxreel " + command);
    EXPECT_THAT(outcome.out + outcome.err,
                AllOf(HasSubstr("forged"), Not(HasSubstr("\033")), Not(HasSubstr("\r")),
                      Not(HasSubstr("\nauxreel: forged"))))
        << command;
  }

  // perf's cache under the real HOME may hold the program that was removed.
  setenv("HOME", folder.path().c_str(), 1);
  const Daemon daemon(folder,
                      "[recording.r]\nreplay = 'perf.data'\nitrace = 'ce'\nmax_disk = '1M'");
  ASSERT_TRUE(Says(daemon.process(), "forged"));
  EXPECT_THAT(daemon.process().err(),
              AllOf(Not(HasSubstr("\033")), Not(HasSubstr("\nauxreel: forged"))));
}

}  // namespace
}  // namespace auxreel::test
