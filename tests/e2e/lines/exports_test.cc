// Each export is held against the tool that it is for.
#include <algorithm>
#include <map>

#include "tests/e2e/lines/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class Exports : public LinesTest {
 protected:
  // From lines of a name and a count.
  std::map<std::string, std::uint64_t> Table(const std::string& command) {
    std::map<std::string, std::uint64_t> table;
    for (const std::string& line : Lines(Run(command))) {
      const std::size_t space = line.rfind(' ');
      table[line.substr(0, space)] += ParseUnsigned(line.substr(space + 1)).value();
    }
    return table;
  }

  // Own costs, whichever file they are in. Valgrind marks the levels of a recursion as f'2.
  std::map<std::string, std::uint64_t> CostsIn(const std::string& file, const char* more = "") {
    return Table(fmt::format(
        R"(cd /; callgrind_annotate --threshold=100 --auto=no --show-percs=no {} {} | tr -d , | )"
        R"(sed -nE "s/^ *([0-9]+) +[^ :]*:(\(below main\)|[^ ']+).*/\2 \1/p")",
        more, folder / file));
  }

  void ExpectLinesOfGcov(const std::string& compiler, const std::string& source) {
    SCOPED_TRACE(source);
    Trace(compiler + " -O0 -g", source);
    Run(
        fmt::format("auxreel export perf.data --format lcov -o ours.info; rm -f *.gc??; "
                    "{} -O0 -g --coverage -o counted {}; ./counted",
                    compiler, source));
    const auto ours = Table(
        fmt::format(R"(sed -n '\|^SF:.*/{}$|,/^end_of/s/^DA:\(.*\),/\1 /p' ours.info)", source));
    const auto theirs = Table(
        fmt::format(R"(gcov -j -t *.gcda | jq -r '.files[] | select(.file == "{}") | .lines[] | )"
                    R"jq("\(.line_number) \(.count)"')jq",
                    source));
    ASSERT_GT(theirs.size(), 15);

    // gcov gives the code of a closing brace to no line, and counts labels, which have none.
    const std::vector<std::string> text = Lines(Run("sed 's/$/ /' " + source));
    const auto trimmed = [&](const std::string& line) {
      return Trim(text.at(std::stoul(line) - 1));
    };
    for (const auto& [line, count] : ours) {
      if (trimmed(line).starts_with('}') && !theirs.contains(line)) continue;
      EXPECT_TRUE(theirs.contains(line) && (theirs.at(line) > 0) == (count > 0)) << line;
    }
    for (const auto& [line, count] : theirs) {
      EXPECT_TRUE(ours.contains(line) || trimmed(line).ends_with(':')) << line;
    }
  }
};

TEST_F(Exports, LcovMarksTheLinesThatGcovDoes) {
  ExpectLinesOfGcov("gcc", "requests.c");
  ExpectLinesOfGcov("g++", "shapes.cpp");
  ExpectLinesOfGcov("gcc", "sieve.c");
}

TEST_F(Exports, LcovHasFunctionsAndBranchesAndGenhtmlRendersIt) {
  Trace("gcc -O0 -g", "sieve.c");
  const std::string test = LineOf("sieve.c", "test");
  EXPECT_THAT(Run("auxreel export perf.data --format lcov | tee ours.info"),
              AllOf(HasSubstr("FNDA:0,Unused\n"), HasSubstr("FNDA:168,Weigh\n"),
                    HasSubstr("FNDA:465,Fibonacci\n"), HasSubstr("FNF:6\nFNH:5\n"),
                    ContainsRegex("BRDA:" + test + ",0,[01],168\n"),
                    ContainsRegex("BRDA:" + test + ",0,[01],830\n"), Not(HasSubstr("libc"))));
  EXPECT_THAT(Run("genhtml --branch-coverage -o html ours.info"), HasSubstr("(5 of 6 functions)"));
  EXPECT_THAT(Run("cat $(find html -name sieve.c.gcov.html)"), HasSubstr("primes[count++] = n;"));

  Trace("gcc -O0", "sieve.c");
  const Outcome without = Try("auxreel export perf.data --format lcov");
  EXPECT_EQ(without.status, 1);
  EXPECT_THAT(without.err, HasSubstr("-g"));
}

TEST_F(Exports, CallgrindHasTheCountsOfValgrind) {
  Trace("gcc -O2 -g -fno-inline -static", "sieve.c");
  Run("auxreel export perf.data --format callgrind -o ours.out; "
      "valgrind -q --tool=callgrind --skip-plt=no --callgrind-out-file=theirs.out ./program");
  auto ours = CostsIn("ours.out");
  auto theirs = CostsIn("theirs.out");
  for (const char* name : {"main", "Sieve", "Weigh", "Fibonacci", "ByLastDigit", "exit"}) {
    EXPECT_GT(ours[name], 0) << name;
    EXPECT_EQ(ours[name], theirs[name]) << name;
  }
  // So do the C library's, but for those that read the environment or have a `rep`.
  const auto agrees = [&](const auto& cost) { return theirs[cost.first] == cost.second; };
  EXPECT_GT(std::ranges::count_if(ours, agrees), 60);

  // With one caller, a function's inclusive cost is no estimate.
  EXPECT_EQ(CostsIn("ours.out", "--inclusive=yes")["Sieve"], ours["Sieve"]);
  EXPECT_THAT(Run("callgrind_annotate --auto=yes ours.out"),
              AllOf(HasSubstr("primes[count++] = n;"), HasSubstr("Weigh (168x)")));
}

TEST_F(Exports, SeveralRecordingsAddUp) {
  Trace("gcc -O0 -g", "sieve.c");
  Run("mkdir both; cp perf.data both/1.data; cp perf.data both/2.data; "
      "for input in perf.data both; do auxreel export $input --format callgrind -o $input.out; "
      "done");
  EXPECT_THAT(Run("auxreel export both --format lcov"), HasSubstr("FNDA:336,Weigh\n"));
  EXPECT_EQ(CostsIn("both.out")["Sieve"], 2 * CostsIn("perf.data.out")["Sieve"]);
  EXPECT_EQ(Run("auxreel export both --format bolt"),
            Run("auxreel export perf.data --format bolt >once; cat once once"));
}

TEST_F(Exports, BoltTakesTheProfileAndItsProgramStillWorks) {
  for (const auto& [compiler, source] :
       {std::pair{"gcc", "sieve.c"}, {"g++ -no-pie", "shapes.cpp"}}) {
    Trace(fmt::format("{} -O2 -fno-inline -fno-reorder-blocks-and-partition -Wl,--emit-relocs",
                      compiler),
          source);
    const std::string log =
        Run("auxreel export perf.data --format bolt -o profile; "
            "PATH=/usr/lib/llvm-19/bin:$PATH; perf2bolt program --pa -p profile -o fdata 2>&1; "
            "llvm-bolt program -o better --data fdata "
            "--reorder-blocks=ext-tsp --reorder-functions=hfsort --split-functions "
            "--print-cfg --print-only=Sieve --print-profile-stats 2>&1");
    EXPECT_THAT(log, AllOf(ContainsRegex("mismatching disassembled function contents: 0 "),
                           ContainsRegex("unknown regions: 0 "), Not(HasSubstr("invalid"))));
    EXPECT_THAT(log, ContainsRegex("BOLT-INFO: [1-9][0-9]* out of [0-9]+ functions"));
    EXPECT_EQ(Run("./better"), Run("./program"));
    if (source == std::string_view("sieve.c")) {
      EXPECT_THAT(log, HasSubstr("Exec Count : 168\n"));
    }
  }
}

}  // namespace
}  // namespace auxreel::test
