#include "tests/e2e/lines/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class Annotate : public LinesTest {
 protected:
  // `query` is for jq, and gets the marked line of the first function.
  std::string Ask(const std::string& arguments, const std::string& source, const std::string& mark,
                  const std::string& query) {
    return std::string(
        Trim(Run(fmt::format("auxreel annotate {} --format json | jq -c '.functions[0].lines[] | "
                             "select(.line == {}) | {}'",
                             arguments, LineOf(source, mark), query))));
  }

  std::string AskSieve(const std::string& mark, const std::string& query) {
    return Ask("perf.data --func Sieve", "sieve.c", mark, query);
  }

  void ExpectNoText(const std::string& notice, const std::string& more = "") {
    const Outcome outcome = Try("auxreel annotate perf.data --func Sieve " + more);
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr(notice));
    EXPECT_THAT(outcome.out,
                AllOf(HasSubstr(fmt::format("168 {:>7}\n", LineOf("sieve.c", "prime"))),
                      Not(HasSubstr("composite"))));
  }

  void ExpectText(const std::string& more = "") {
    const Outcome outcome = Try("auxreel annotate perf.data --func Sieve " + more);
    EXPECT_EQ(outcome.err, "");
    EXPECT_THAT(outcome.out, HasSubstr(fmt::format("168 {:>7}      primes[count++] = n;",
                                                   LineOf("sieve.c", "prime"))));
    EXPECT_THAT(outcome.out, Not(HasSubstr("\\x0d")));
  }
};

// Below 1000 there are 168 primes, and their multiples number 1,956.
TEST_F(Annotate, LinesBranchesAndLoopsHaveTheirTrueCounts) {
  Trace("gcc -O0 -g", "sieve.c");
  EXPECT_EQ(AskSieve("prime", ".count"), "168");
  EXPECT_EQ(AskSieve("never", ".count"), "0");
  EXPECT_EQ(AskSieve("outer", "[.count, .loops[].entries, .loops[].trips]"), "[999,1,998]");
  EXPECT_EQ(AskSieve("inner", "[.loops[].entries, .loops[].trips]"), "[168,1956]");
  EXPECT_EQ(AskSieve("test", "[.branches[] | .taken, .not_taken] | sort"), "[168,830]");
  EXPECT_EQ(AskSieve("test", ".branches[].targets[] | select(.count == 168) | .line"),
            LineOf("sieve.c", "prime"));
  EXPECT_THAT(Run("auxreel annotate perf.data --func Sieve"),
              HasSubstr("loop: entered 168 times, 1,956 trips, 11.6 on average"));
  EXPECT_EQ(Run("auxreel annotate perf.data --func Weigh --format json | jq '[.functions[0] | "
                ".calls, ([.lines[].branches[]? | select(.kind == \"jump\") | .targets[].count] "
                "| length)] == [168, 5]'"),
            "true\n");
}

TEST_F(Annotate, InstructionsAreThoseOfObjdumpAndAddUpToTheReport) {
  Trace("gcc -O2 -g -fno-inline", "sieve.c");
  const std::string annotate = "auxreel annotate perf.data --func Sieve --disasm --format json";
  EXPECT_EQ(Run(annotate + " | jq -r '.functions[0].disasm[].address[2:]'"),
            Run("objdump -d --no-show-raw-insn --disassemble=Sieve program | "
                "sed -n 's/^ *\\([0-9a-f]*\\):\\t.*/\\1/p'"));
  EXPECT_EQ(Run(annotate + " | jq '[.functions[0].disasm[].count] | add'"),
            Run("auxreel report perf.data --cost instructions --no-children --format json | "
                "jq '.events[0].functions[] | select(.name == \"Sieve\") | .self'"));
}

TEST_F(Annotate, TheCountsAreTheSameFromBranchesAndFromADecodedFile) {
  Trace("gcc -O2 -g", "requests.c", "retry");
  const auto counts = [&](const std::string& input) {
    return Run("auxreel annotate " + input + " --func Handle --format json | jq .functions");
  };
  const std::string counted = counts("perf.data");
  EXPECT_EQ(counts("perf.data --from 0s"), counted);
  Run("auxreel decode perf.data --itrace=be --format perf -o all.data; "
      "auxreel decode perf.data --itrace=cr --format perf -o calls.data");
  EXPECT_EQ(counts("all.data"), counted);
  EXPECT_THAT(Try("auxreel annotate calls.data --func Handle").err,
              HasSubstr("only calls and returns"));
}

TEST_F(Annotate, InlinedFunctionsHaveTheirOwnLinesAndCountAtTheirCalls) {
  Trace("gcc -O2 -g", "requests.c", "loop");
  const auto ask = [&](const std::string& mark, const std::string& query) {
    return Ask("perf.data --func Handle", "requests.c", mark, query);
  };
  EXPECT_EQ(ask("loop", "[.inlined, .loops[].entries]"), R"(["Sum",40])");
  EXPECT_EQ(ask("loop", ".loops[].trips"), std::to_string(39 * 10 + 5000));
  EXPECT_EQ(ask("sum", "[.count, .instructions > 5390 * 5]"), "[40,true]");
  EXPECT_EQ(ask("pointer", "[.branches[].targets[] | .function, .count]"), R"(["QuickReply",40])");
  EXPECT_THAT(Try("auxreel annotate perf.data --func Sum").err, HasSubstr("inlined into Handle"));
  EXPECT_THAT(Try("auxreel annotate perf.data --func Handel").err,
              HasSubstr("Did you mean Handle?"));
}

TEST_F(Annotate, ATemplateAnswersToItsPlainNameAndAMethodIsSuggested) {
  Trace("g++ -O0 -g", "shapes.cpp");
  EXPECT_EQ(
      Run("auxreel annotate perf.data --func '(anonymous namespace)::Largest' --format json | "
          "jq -c '[.functions[].calls]'"),
      "[6,1]\n");
  EXPECT_THAT(Try("auxreel annotate perf.data --func Area").err,
              HasSubstr("::Point::Area or (anonymous namespace)::Square::Area?"));
}

TEST_F(Annotate, AColdPartThatNeverRanHasTheCount0) {
  Trace("gcc -O2 -g -fno-inline", "sieve.c");
  ASSERT_THAT(Run("nm program"), HasSubstr("Weigh.cold"));
  EXPECT_EQ(Ask("perf.data --func Weigh", "sieve.c", "cold", ".count"), "0");
}

TEST_F(Annotate, CodeWithoutALineIsCountedToo) {
  Trace("clang-19 -O2 -g", "requests.c", "loop");
  EXPECT_EQ(Run("auxreel annotate perf.data --func main --format json | jq -c '.functions[0] | "
                "[.lines[0].line, .instructions - ([.lines[] | select(.inlined | not) | "
                ".instructions] | add)]'"),
            "[0,0]\n");
  EXPECT_THAT(Run("auxreel annotate perf.data --func main"), HasSubstr(" none\n"));
}

TEST_F(Annotate, GrowingAGoStackIsNoLoop) {
  Trace("go build", "grow.go");
  EXPECT_EQ(Run("auxreel annotate perf.data --func main.deep --format json | jq -c '.functions[0] "
                "| [.calls, .lines[0].count > .calls, .lines[].loops[]?]'"),
            "[101,true]\n");
  EXPECT_EQ(Ask("perf.data --func main.thirds", "grow.go", "loop", ".loops[].trips"), "100");
  EXPECT_THAT(Try("auxreel annotate perf.data --func deep").err, HasSubstr("mean main.deep?"));
}

TEST_F(Annotate, ATraceWithCycGivesTimesThatAddUpToTheReport) {
  Run("gcc -O2 -g -o program $S/requests.c; "
      "auxreel capture --emulate -e intel_pt/cyc/u -- ./program rare");
  const double own =
      std::stod(Run("auxreel report perf.data --format json | "
                    "jq '.events[0].functions[] | select(.name == \"Handle\") | .self'"));
  const double all = std::stod(
      Run("auxreel annotate perf.data --func Handle --format json | jq '.functions[0].time_ns'"));
  EXPECT_NEAR(all, own, own / 20);
  EXPECT_GT(std::stod(Ask("perf.data --func Handle", "requests.c", "lookup", ".time_ns")),
            all * 0.8);
}

TEST_F(Annotate, SamplesGiveEachLineItsShare) {
  Run("gcc -O2 -g -o program $S/requests.c; auxreel capture -e cpu-clock:u -c 20000 -- "
      "sh -c 'for i in $(seq 60); do ./program rare; done'");
  const double all = std::stod(
      Run("auxreel annotate perf.data --func Handle --format json | jq '.functions[0].samples'"));
  EXPECT_GT(std::stod(Ask("perf.data --func Handle", "requests.c", "lookup", ".samples")), all / 2);
  const Outcome refused = Try("auxreel export perf.data --format lcov");
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("needs a trace"));
}

TEST_F(Annotate, SourceThatIsMissingOrChangedIsNeverShown) {
  Trace("gcc -O0 -g", "sieve.c");
  ExpectText();
  Run("mkdir old; mv sieve.c old");
  ExpectNoText("is missing");
  ExpectText("--source old");

  // An edit that keeps every token in its place shows only by the date.
  Run("sed 's/= n;/= 7;/' old/sieve.c >sieve.c");
  ExpectNoText("may have changed");
  Run("sed '1i // One more line.' old/sieve.c >sieve.c; touch -r old/sieve.c sieve.c");
  ExpectNoText("has changed");
  ExpectNoText("has changed", "--source .");
  EXPECT_THAT(Try("auxreel export perf.data --format lcov").err, HasSubstr("may have changed"));

  Run(R"(sed '1s/^/\xef\xbb\xbf/; s/$/\r/' old/sieve.c >sieve.c)");
  ExpectText("--source .");
}

TEST_F(Annotate, AChecksumOutweighsTheDate) {
  Trace("clang-19 -O0 -g", "sieve.c");
  Run("touch -d tomorrow sieve.c");
  ExpectText();
  Run("sed -i 's/= n;/= 7;/' sieve.c; touch -d yesterday sieve.c");
  ExpectNoText("has changed");
}

TEST_F(Annotate, LineEndsAndAByteOrderMarkMakeNoDifference) {
  const std::string windows = R"(sed '1s/^/\xef\xbb\xbf/; s/$/\r/' $S/sieve.c >sieve.c; )";
  const std::string unended = "head -c -1 $S/sieve.c >sieve.c; ";
  const std::string old_mac = R"(tr '\n' '\r' <$S/sieve.c >sieve.c; )";
  const std::string trace = " -g -o program sieve.c; auxreel capture --emulate -- ./program; ";
  Run(windows + "clang-19" + trace + "cp $S/sieve.c .");
  ExpectText();
  Run(unended + "clang-19" + trace + windows + "true");
  ExpectText();
  Run(old_mac + "gcc" + trace + "true");
  ExpectText();
}

TEST_F(Annotate, TheColumnsOfRustcFitTheirSource) {
  folder.Write("main.rs", "fn main() {\n    f(\"é\", x);\n}\n");
  folder.Write("main.s", R"(.file 1 "main.rs"; .globl main; .type main, @function
main: .loc 1 2 12; xor %eax, %eax
      .loc 1 3 2; ret
.size main, . - main
)");
  Run("gcc -z noexecstack -o program main.s; auxreel capture --emulate -- ./program");
  EXPECT_THAT(Run("auxreel annotate perf.data --func main"), HasSubstr("f(\"é\", x);"));
}

TEST_F(Annotate, WithoutLinesOrTheProgramItShowsInstructions) {
  Trace("gcc -O1 -g", "sieve.c");
  const Outcome outcome = Try("rm program; auxreel annotate perf.data --func Sieve");
  EXPECT_THAT(outcome.err, HasSubstr("No lines are known for Sieve"));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("ret"), HasSubstr("998 trips")));
  for (const char* wrong : {"", "--func Sieve --symbol x", "--func Sieve --itrace=cr",
                            "--func Sieve --source nowhere"}) {
    EXPECT_EQ(Try(std::string("auxreel annotate perf.data ") + wrong).status, 2) << wrong;
  }
}

}  // namespace
}  // namespace auxreel::test
