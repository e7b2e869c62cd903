// The inputs and options of the views, and what they select.
#include <map>

#include "tests/e2e/views/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::HasSubstr;

TEST_F(Views, AWindowEndsTheReading) {
  Capture("requests");
  const auto instructions = [&](const std::string& options) {
    return ParseUnsigned(Trim(Run("auxreel report perf.data --format json " + options +
                                  " | jq .coverage.instructions")))
        .value();
  };
  EXPECT_LT(2 * instructions("--to 100us"), instructions(""));
  EXPECT_EQ(Run("auxreel report perf.data --to 100us -j1"),
            Run("auxreel report perf.data --to 100us -j2"));
}

TEST_F(Views, TheSummaryCountsWhatTheFilterLetThrough) {
  Capture("requests");
  for (const std::string format : {"text", "perf"}) {
    EXPECT_THAT(
        Try("auxreel decode perf.data --itrace=cr --symbol Reindex -o out --format " + format).err,
        HasSubstr("wrote out: 4 of "));
  }
}

TEST_F(Views, TheThreadOfABareBufferIsNotTheIdleTask) {
  // PSB, MODE.Exec, PSBEND, TIP.PGE to 0x1000 and TIP.PGD; the code is one indirect jump.
  Run(R"({ printf '\x02\x82%.0s' {1..8}; printf '\x99\x01\x02\x23\x71\0\x10\0\0\0\0\x01'; } >trace
         printf '\xff\xe0' >code)");
  for (const std::string from : {"auxreel decode trace", "zstd <trace | auxreel decode -"}) {
    EXPECT_EQ(
        Run(from + " --raw --image code@0x1000 --itrace=b --format jsonl | jq -r '.comm // empty'"),
        "raw\nraw\n");
  }
}

TEST_F(Views, AnOptionThatCannotApplyIsRefused) {
  Capture("requests");
  Run("auxreel decode perf.data --itrace=i1000ig --format perf -o samples.data");
  Run("auxreel decode perf.data --itrace=b --format perf -o branches.data");
  for (const auto& [command, reason] : std::map<std::string, std::string>{
           {"report samples.data --cost wall", "--cost wall needs a trace"},
           {"export samples.data --format pprof --cost wall", "--cost wall needs a trace"},
           {"report perf.data --itrace=i1000i --cost wall", "--cost wall needs a trace"},
           {"top --cost wall --itrace=i1000i --emulate -- true", "--cost wall needs a trace"},
           {"report samples.data --cost instructions", "samples give no exact counts"},
           {"report branches.data --cost instructions --no-children",
            "decoded branches do not say"},
           {"report perf.data --no-children --tree", "--tree needs the totals"},
           {"report samples.data --itrace=b", "this recording has none"},
           {"report perf.data --srcline", "--itrace=i1000ig"},
           {"export perf.data --format perfetto --srcline", "--srcline is for the stacks of"},
           {"report perf.data --tree --sort count", "--sort orders a flat list"},
           {"export perf.data --format perfetto --cost count", "--cost is for the formats"},
           {"export perf.data --format folded --title t", "--title is for"},
           {"export perf.data --format pprof --min-percent 1", "--min-percent is for"},
           {"top --socket s --emulate -- true", "--socket is for"},
           {"timechart perf.data --format json -w 500", "-w is for the picture"},
           {"timechart perf.data -P -p 1", "-P leaves them out"},
           {"timechart perf.data -T -t", "-T leaves them out"}}) {
    const Outcome outcome = Try("auxreel " + command + " >/dev/null");
    EXPECT_EQ(outcome.status, 2) << command;
    EXPECT_THAT(outcome.err, HasSubstr(reason)) << command;
  }
}

TEST_F(Views, AFunctionAnswersToEachOfItsNames) {
  folder.Write("app.c",
               "volatile int n;\n"
               "void First() { ++n; }\n"
               "void Second() __attribute__((alias(\"First\")));\n"
               "int main() { First(), Second(); }\n");
  Run("gcc app.c -o app; auxreel capture --emulate -- ./app");
  for (const std::string name : {"First", "Second"}) {
    EXPECT_EQ(Run("auxreel latency perf.data --format json --func " + name + " | jq .calls"),
              "2\n");
    EXPECT_EQ(Run("auxreel report perf.data --format json --cost count --symbol " + name +
                  " | jq '.events[0].total'"),
              "2\n");
  }
}

TEST_F(Views, AFileThatIsCutShortStillGivesItsView) {
  Capture("requests");
  const Outcome cut = Try("head -c -2000 perf.data >cut.data; auxreel report cut.data");
  EXPECT_EQ(cut.status, 3) << cut.err;
  EXPECT_THAT(cut.out, HasSubstr("The trace covers"));
}

}  // namespace
}  // namespace auxreel::test
