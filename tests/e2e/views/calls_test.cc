// The calls and stacks that the views find in a trace.
#include <unistd.h>

#include "tests/e2e/views/fixture.h"
#include "tests/support/as_root.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::UnorderedElementsAreArray;

struct Pattern {
  std::string name;
  std::vector<std::string> calls;
};
void PrintTo(const Pattern& pattern, std::ostream* out) { *out << pattern.name; }

class CallPattern : public Views, public ::testing::WithParamInterface<Pattern> {};

TEST_P(CallPattern, GivesTheTrueTree) {
  Capture(GetParam().name);
  EXPECT_THAT(CallCounts(), UnorderedElementsAreArray(GetParam().calls));
  EXPECT_EQ(Run("auxreel report perf.data --tree --format json | jq '[.events[0].tree[].depth] | "
                "max < 25'"),
            "true\n");

  // Most hosts lack the debug files of the C library and the dynamic linker.
  Run("mkdir bare; cp $P/call_patterns $(ldd $P/call_patterns | grep -o '/[^ ]*' | xargs realpath) "
      "bare");
  EXPECT_THAT(CallCounts("perf.data --symfs bare"), UnorderedElementsAreArray(GetParam().calls));
}

TEST_P(CallPattern, GivesTheSameOnTheFastPathAsOnTheCarefulOne) {
  Capture(GetParam().name);
  const std::string careful = BuildPath("tests/bench/careful_view") + " perf.data ";
  const std::string rows = " | jq -c '.events, .coverage.instructions'";
  const auto compare = [&](const std::string& cost) {
    EXPECT_EQ(Run("auxreel export perf.data --format folded -j2 --cost " + cost),
              Run(careful + "folded " + cost));
    EXPECT_EQ(Run("auxreel report perf.data --format json -j1 --cost " + cost + rows),
              Run(careful + "report " + cost + rows));
  };
  compare("cpu");
  compare("instructions");
}

INSTANTIATE_TEST_SUITE_P(
    Emulated, CallPattern,
    ::testing::Values(
        Pattern{"tail", {"Tail 1", "Tail;Even 510", "Tail;Even;Odd 500", "Tail;Even;Leaf 10"}},
        Pattern{"retpoline",
                {"Retpoline 1", "Retpoline;Hardened 100", "Retpoline;Hardened;Leaf 100"}},
        Pattern{
            "longjmp",
            {"Longjmp 1", "Longjmp;Outer 1000", "Longjmp;Outer;Inner 1000", "Longjmp;Leaf 1000"}},
        Pattern{"throw",
                {"Throw 1", "Throw;Outer 1000", "Throw;Outer;Inner 1000", "Throw;Leaf 1000"}},
        Pattern{"cleanup",
                {"CleanUp 1", "CleanUp;Leaf 10", "CleanUp;Guarded 10", "CleanUp;Guarded;Leaf 10",
                 "CleanUp;Guarded;Guarded 10", "CleanUp;Guarded;Guarded;Leaf 10",
                 "CleanUp;Guarded;Guarded;Guarded 10", "CleanUp;Guarded;Guarded;Guarded;Leaf 10"}},
        Pattern{"signal",
                {"Signal 1", "Signal;Leaf 100", "Signal;Handler 100", "Signal;Handler;Leaf 100"}},
        Pattern{"timer", {"Timer 1", "Timer;Spin 20", "Timer;Spin;Tick 20", "Timer;Leaf 20"}},
        Pattern{"fibers",
                {"Fibers 1", "Fibers;Leaf 1", "Ping 1", "Ping;Leaf 100", "Ping;Yield 100", "Pong 1",
                 "Pong;Leaf 100", "Pong;Yield 100"}},
        Pattern{"recursion",
                {"Fibonacci 1", "Fibonacci;Fibonacci 2", "Fibonacci;Fibonacci;Fibonacci 4",
                 "Fibonacci;Fibonacci;Fibonacci;Fibonacci 2"}}));

TEST_F(Views, ACallThroughThePltIsACallOfItsTarget) {
  Capture("plt");
  EXPECT_THAT(
      Run("auxreel export perf.data --format folded --cost count"),
      AllOf(::testing::ContainsRegex(";Plt;[_A-Z]*getppid 100\n"), Not(HasSubstr("getppid@plt"))));
  EXPECT_EQ(Run("auxreel latency perf.data --func getppid --format json | jq .calls"), "100\n");
}

TEST_F(Views, InstructionsAreThoseThatLibiptCountsWithAndWithoutStacks) {
  Capture("requests");
  const std::string report = "auxreel report perf.data --cost instructions --format json";
  const std::string all = Run(BuildPath("tests/bench/libipt_blocks") + " perf.data");
  for (const std::string option : {"", " --no-children", " --no-children --from 0"}) {
    EXPECT_EQ(Run(report + option + " | jq '[.events[0].functions[].self] | add'"), all) << option;
  }
  const std::string own =
      R"( | jq -c '[.events[0].functions[] | select(.name | test("^[A-Z][a-z]")) | [.name, .calls, .self]] | sort')";
  EXPECT_EQ(Run(report + " --no-children" + own), Run(report + own));
  EXPECT_EQ(Run(report + " --no-children | jq -c '.events[0] | [.unit, (.functions[0] | keys)]'"),
            "[\"instructions\",[\"calls\",\"dso\",\"name\",\"self\"]]\n");
}

TEST_F(Views, ADecodedStreamGivesTheSameTreeAsTheTrace) {
  Capture("signal");
  for (const std::string letters : {"be", "cre"}) {
    Run("auxreel decode perf.data --format perf -o decoded.data --itrace=" + letters);
    EXPECT_EQ(CallCounts("decoded.data"), CallCounts()) << letters;
  }
}

TEST_F(Views, AStreamThatStartsDeepRevealsTheCallers) {
  Capture("requests");
  Run("auxreel decode perf.data --format perf -o late.data --itrace=bs300000");
  EXPECT_THAT(CallCounts("late.data"), Contains("HandleRequest;Lookup;Reindex 1"));
  EXPECT_EQ(CountEnding(Slices("late.data"), "main;HandleRequest;Lookup;Reindex"), 1);
}

TEST_F(Views, ACallThatTouchesAGapIsLeftOutAndTheStackIsFoundAgain) {
  // With every return's address in the trace, decoding resumes right after the missing code.
  Run("auxreel capture --emulate --no-code -e intel_pt/noretcomp/u -- $P/call_patterns gaps");
  EXPECT_THAT(CallCounts(),
              UnorderedElementsAreArray({"Gaps 1", "Gaps;Step 100", "Gaps;Step;Leaf 190"}));
  // Each of the ten is seen twice: cut short before its gap, and without a start after it.
  EXPECT_EQ(Run("auxreel latency perf.data --func Step --format json | "
                "jq -c '[.calls, .incomplete_calls, .coverage.gaps]'"),
            "[90,20,{\"no-code\":10}]\n");
}

TEST_F(Views, NoPathIsInventedFromTheReturnsBeforeAGap) {
  Run("auxreel capture --emulate --no-code -- $P/call_patterns gaps");
  const std::string stacks = Run("auxreel export perf.data --format folded --cost count");
  EXPECT_THAT(stacks, HasSubstr("Gaps;Step;Leaf"));
  EXPECT_THAT(stacks, testing::Not(HasSubstr("Step;main")));
}

TEST_F(Views, ExplainNamesTheSlowPathFirst) {
  Capture("requests");
  EXPECT_EQ(
      Run("auxreel explain perf.data --func HandleRequest --format json | "
          "jq -c '[.calls, .callees[0].name, .slowest.duration_ns > 100 * .typical.duration_ns]'"),
      "[1000,\"Reindex\",true]\n");
  EXPECT_THAT(Run("auxreel explain perf.data"),
              AllOf(HasSubstr("Reindex, 1 call against 0"), HasSubstr("times are simulated")));
  EXPECT_EQ(Run("auxreel latency - --func HandleRequest --format json <perf.data | "
                "jq -c '[.calls, ([.histogram[].calls] | add), .max_ns > 100 * .p50_ns, "
                "([.callees[].total_ns] | add) + .self_ns == .total_ns]'"),
            "[1000,1000,true,true]\n");

  const Outcome misspelt = Try("auxreel latency perf.data --func HandleReqest");
  EXPECT_EQ(misspelt.status, 1);
  EXPECT_THAT(misspelt.err, HasSubstr("Did you mean HandleRequest?"));
}

TEST_F(Views, ExplainFindsTheCallersThatCutStacksLack) {
  folder.Write("app.c",
               "volatile long n;\n"
               "void Leaf() { while (n < 50000000) ++n; }\n"
               "void Big() { volatile char frame[70000]; frame[0] = 1; Leaf(); }\n"
               "void Other() { ++n; }\n"
               "void Middle() { Big(); }\n"
               "void Outer() { Middle(); }\n"
               "void Handle() { Other(); Outer(); }\n"
               "int main() { Handle(); }\n");
  Run("gcc -g app.c -o app");
  Run(AsRoot(
      "auxreel watch -e cpu-clock --call-graph dwarf --when 'Handle > 1ms' -o slow -- ./app"));
  Run(AsRoot(fmt::format("chown -R {} slow", getuid())));
  EXPECT_EQ(Run("auxreel explain slow/snapshot-000001.data --format json | "
                "jq -c '[.callees[] | select(.name == \"Outer\") | .mostly_in], .inferred, "
                ".coverage.cut_stacks > 0'"),
            "[[\"Middle\",\"Big\",\"Leaf\"]]\n[\"Outer\",\"Middle\"]\ntrue\n");
  EXPECT_THAT(Try("auxreel explain slow/snapshot-000001.data --from 1ms").err,
              HasSubstr("--from does not apply to a snapshot"));
}

}  // namespace
}  // namespace auxreel::test
