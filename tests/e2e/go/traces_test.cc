// Traces and samples of a stripped Go program, on several threads.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/wire/value.h"
#include "tests/support/go.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

class Go : public testing::Test {
 protected:
  static void SetUpTestSuite() { program_ = BuildGo(built_.emplace(), "patterns", kStrippedGo); }
  static void TearDownTestSuite() { built_.reset(); }

  // The program is gone by the time that the file is read.
  void Record(const std::string& pattern, const std::string& how = "--emulate", int threads = 3) {
    Must(fmt::format("cd {}; cp {} app; GOMAXPROCS={} auxreel capture {} -o {} -- ./app {}; rm app",
                     dir_.path(), program_, threads, how, file_, pattern));
  }

  std::vector<std::string> StacksOf(const std::string& innermost, const std::string& options = "") {
    return Lines(Must(fmt::format("auxreel export {} --format folded --cost count {} | "
                                  "grep -E ';{} [0-9]+$' | sort",
                                  file_, options, innermost))
                     .out);
  }

  Value Json(const std::string& view, const std::string& function) {
    return ParseJson(
               Must(fmt::format("auxreel {} {} --func {} --format json", view, file_, function))
                   .out)
        .value();
  }

  // One that starts in `together` and goes on so.
  static auto InGoroutine(const std::string& calls) {
    return AllOf(testing::StartsWith("app;main.together."), EndsWith(calls),
                 Not(HasSubstr("runtime.")));
  }

  static inline std::optional<TempDir> built_;
  static inline std::string program_;
  TempDir dir_;
  std::string file_ = dir_ / "perf.data";
};

TEST_F(Go, EachGoroutineHasItsOwnStack) {
  Record("exchange");
  EXPECT_THAT(StacksOf("main.(left|right)Work"),
              ElementsAre(InGoroutine("func1;main.left;main.leftWork 100"),
                          InGoroutine("func1;main.right;main.rightWork 100")));
  EXPECT_THAT(
      StacksOf("main.square", "--inline"),
      ElementsAre(EndsWith("main.left;main.leftWork;main.work;main.mix;main.square 2000"),
                  EndsWith("main.right;main.rightWork;main.work;main.mix;main.square 2000")));
  EXPECT_EQ(Json("latency", "main.exchange")["calls"].number(), 200);
}

TEST_F(Go, ACallIsTimedWithItsOwnWait) {
  Record("naps");
  const auto latency = Json("latency", "main.nap");
  EXPECT_EQ(latency["calls"].number(), 21);
  EXPECT_EQ(latency["guessed_calls"].number(), 0);
  EXPECT_EQ(latency["incomplete_calls"].number(), 0);
  EXPECT_GE(latency["max_ns"].number(), 150'000'000);
  EXPECT_GE(latency["blocked_ns"].number(), 150'000'000);
  EXPECT_EQ(Json("explain", "main.nap")["cause"]["path"].items.at(0).text, "time.Sleep");
}

TEST_F(Go, AGuessIsNeverSilent) {
  Record("alike");
  const auto latency = Json("latency", "main.nap");
  EXPECT_EQ(latency["calls"].number(), 40);
  EXPECT_GT(latency["guessed_calls"].number(), 0);
  EXPECT_THAT(Must("auxreel report " + file_).out, HasSubstr("Which goroutine resumed is a guess"));
  for (const char* view :
       {"report --format json", "report --inline", "explain --func main.nap",
        "export --format flamegraph", "export --format perfetto", "export --format pprof"}) {
    Must(fmt::format("auxreel {} {} | zcat -f | grep -a 'goroutine resumed is a guess'", view,
                     file_));
  }
  EXPECT_THAT(Must("auxreel export --format folded " + file_).err, HasSubstr("is a guess"));
}

// Such a file lacks the lengths of calls, and with `cr` the jumps by which goroutines resume.
TEST_F(Go, AFileOfDecodedBranchesHasTheGoroutinesToo) {
  Record("exchange");
  const std::string raw = file_;
  for (const std::string letters : {"be", "cre"}) {
    SCOPED_TRACE(letters);
    file_ = dir_ / letters;
    Must(fmt::format("auxreel decode {} --itrace={} --format perf -o {}", raw, letters, file_));
    EXPECT_THAT(StacksOf("main.(left|right)Work"),
                ElementsAre(InGoroutine("func1;main.left;main.leftWork 100"),
                            InGoroutine("func1;main.right;main.rightWork 100")));
    EXPECT_EQ(Json("latency", "main.exchange")["calls"].number(), 200);
  }
}

TEST_F(Go, ACallThatGrowsTheStackIsOneCall) {
  Record("grow");
  EXPECT_EQ(Json("latency", "main.descend")["calls"].number(), 201);
  EXPECT_THAT(StacksOf("runtime.copystack"),
              testing::Contains(HasSubstr("main.descend;runtime.more")));
}

TEST_F(Go, ARecoveryEndsTheCallsThatItLeaves) {
  Record("recover");
  EXPECT_THAT(StacksOf("main.rightWork"), ElementsAre(InGoroutine("main.rightWork 1")));
  EXPECT_EQ(Json("latency", "main.recovers")["calls"].number(), 1);
}

TEST_F(Go, APreemptedLoopGoesOnInItsOwnStack) {
  Record("preempt", "--emulate", 2);
  EXPECT_THAT(StacksOf("runtime.asyncPreempt"),
              testing::Contains(HasSubstr("main.spinner;main.spin;")));
  EXPECT_THAT(StacksOf("main.(left|right)Work"),
              ElementsAre(InGoroutine("main.collector;main.leftWork 3"),
                          InGoroutine("main.spinner;main.rightWork 1")));
  EXPECT_EQ(Json("latency", "main.spin")["calls"].number(), 1);
}

// Frame pointers would miss the caller of a function that has no frame.
TEST_F(Go, SamplesHaveNamesAndAllTheirCallers) {
  Record("compute", "-e cpu-clock:u -F 999 --call-graph dwarf");
  EXPECT_THAT(StacksOf("main.spin"),
              ElementsAre(ContainsRegex("^app;runtime.goexit;runtime.main;main.main;main.spin ")));
}

}  // namespace
}  // namespace auxreel::test
