// Each export is held against the tool that it is for.
#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "tests/e2e/lines/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

using CountsByAddress = std::map<std::uint64_t, std::uint64_t>;

// Own costs from a callgrind file with the positions "instr line". An address may be relative to
// the one before, and the line after "calls=" has the cost of a call.
CountsByAddress InstructionCounts(std::string_view file) {
  CountsByAddress counts;
  std::uint64_t address = 0;
  bool of_call = false;
  for (const std::string& line : Lines(file)) {
    if (std::exchange(of_call, line.starts_with("calls=")) || line.find_first_of("0+-*") != 0) {
      continue;
    }
    std::string position;
    std::string source_line;
    std::uint64_t count = 0;
    std::istringstream(line) >> position >> source_line >> count;
    if (position != "*") {
      address = (position[0] == '0' ? 0 : address) + std::stoull(position, nullptr, 0);
    }
    counts[address] += count;
  }
  return counts;
}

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

  // The addresses of the program's instructions that `filter` leaves of objdump's listing.
  std::set<std::uint64_t> Addresses(const std::string& filter) {
    std::set<std::uint64_t> addresses;
    for (const std::string& line : Lines(Run("objdump -d --no-show-raw-insn program " + filter))) {
      addresses.insert(std::stoull(line, nullptr, 16));
    }
    return addresses;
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
    EXPECT_EQ(Table(R"(sed -n 's/^FNDA:\(.*\),\(.*\)/\2 \1/p' ours.info)"),
              Table(R"jq(gcov -j -t *.gcda | )jq"
                    R"jq(jq -r '.files[].functions[] | "\(.name) \(.execution_count)"')jq"));
  }
};

TEST_F(Exports, LcovHasTheLinesAndFunctionsOfGcov) {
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

TEST_F(Exports, LcovKeepsNamesakesApartAndAHeaderTogether) {
  Run("mkdir -p real/src; ln -s real/src link");
  folder.Write("real/twice.h", "static inline int Twice(int n) { return 2 * n; }\n");
  folder.Write("real/src/a.cpp", "#include \"../twice.h\"\nint A() { return Twice(1); }\n");
  folder.Write("real/main.cpp", R"(#include "./twice.h"
int A();
[[gnu::always_inline]] static inline int Same(int n) { return n; }
[[gnu::always_inline]] static inline int Same(double n) { return n > 0; }
int main(int argc, char**) { return A() + Twice(1) + Same(1) == 5 ? 0 : Same(argc * 1.0); }
)");
  Run("g++ -g -o program link/a.cpp real/main.cpp; auxreel capture --emulate -- ./program");
  EXPECT_THAT(Run("auxreel export perf.data --format lcov"),
              AllOf(HasSubstr("FNDA:1,Same:3\n"), HasSubstr("FNDA:0,Same:4\n"),
                    HasSubstr("/real/twice.h\nFN:1,_ZL5Twicei\nFNDA:2,")));
}

TEST_F(Exports, GenhtmlRendersTheCoverageOfAGoProgram) {
  Trace("go build", "grow.go");
  const std::string all = Run("auxreel export perf.data --format lcov | tee all.info");
  EXPECT_THAT(all, AllOf(HasSubstr("FNDA:101,main.deep\n"), Not(HasSubstr("<autogenerated>"))));
  Run("sed -n 's/^SF://p' all.info | xargs ls; "
      R"(sed -n '/^SF:.*\/grow.go$/,/^end_of/p' all.info >own.info)");
  EXPECT_THAT(Run("cat own.info"), HasSubstr("DA:" + LineOf("grow.go", "never") + ",0\n"));
  EXPECT_THAT(Run("genhtml -o html own.info"), HasSubstr("(3 of 3 functions)"));
}

TEST_F(Exports, AnEmptySelectionOrALossIsNamed) {
  Trace("gcc -O0 -g", "sieve.c");
  for (const std::string format : {"lcov", "bolt"}) {
    const std::string command = "auxreel export perf.data --format " + format;
    EXPECT_THAT(Try(command + " --dso other").err, HasSubstr("no code of a program ran"));
    EXPECT_THAT(Try(command + " --tid 1").err, HasSubstr("Check the selection"));
  }
  EXPECT_THAT(Try("auxreel export perf.data --format lcov").err, Not(HasSubstr("may have run")));
  Run(fmt::format("auxreel capture --emulate --no-code -- {} gaps",
                  BuildPath("tests/programs/call_patterns")));
  EXPECT_THAT(Try("auxreel export perf.data --format lcov").err, HasSubstr("may have run"));
}

TEST_F(Exports, CallgrindHasTheCountsOfValgrind) {
  // The C library reads the environment as it starts. Debian's script `valgrind` adds to that, and
  // Valgrind itself to LD_PRELOAD. The padding keeps that variable from the end of a page, where
  // strncmp takes another path.
  Run(R"sh(cp $S/sieve.c .; gcc -O2 -g -fno-inline -static -o program sieve.c
      callgrind() {
        env -i LD_PRELOAD= PAD=$(printf %02000d 0) /usr/bin/valgrind.bin -q --tool=callgrind \
          --skip-plt=no --dump-instr=yes --callgrind-out-file=theirs.out "$@"
      }
      auxreel capture --emulate -- env -i $(callgrind /usr/bin/env) ./program
      auxreel export perf.data --dso program --format callgrind -o ours.out
      callgrind ./program)sh");
  CountsByAddress counted = InstructionCounts(Run("cat ours.out"));
  CountsByAddress expected = InstructionCounts(Run("cat theirs.out"));
  ASSERT_GT(counted.size(), 3000);

  // Valgrind counts each round of a `rep`, and leaves out the block that ends the process.
  for (const std::uint64_t address : Addresses(R"(| grep -P '\trep\w* (stos|movs|cmps|scas)')")) {
    if (!counted.contains(address)) continue;
    EXPECT_GE(expected[address], counted[address]);
    expected[address] = counted[address];
  }
  const std::size_t seen = expected.size();
  for (const std::uint64_t address : Addresses("--disassemble=_exit | grep '^ .*:'")) {
    if (counted.contains(address)) expected.try_emplace(address, 1);
  }
  EXPECT_LT(expected.size() - seen, 8);
  EXPECT_EQ(counted, expected);

  auto ours = CostsIn("ours.out");
  auto theirs = CostsIn("theirs.out");
  for (const char* name : {"main", "Sieve", "Weigh", "Fibonacci", "ByLastDigit", "getenv"}) {
    EXPECT_GT(ours[name], 0) << name;
    EXPECT_EQ(ours[name], theirs[name]) << name;
  }
  // Valgrind spells other aliases, so for the rest the extents of the symbols decide.
  for (const std::string& symbol : Lines(Run("nm -S program | grep -E '^\\w{16} \\w{16} '"))) {
    const auto cost = ours.find(symbol.substr(symbol.rfind(' ') + 1));
    const std::uint64_t start = std::stoull(symbol, nullptr, 16);
    const std::uint64_t end = start + std::stoull(symbol.substr(16), nullptr, 16);
    std::uint64_t sum = 0;
    for (auto at = expected.lower_bound(start); at != expected.lower_bound(end); ++at) {
      sum += at->second;
    }
    EXPECT_TRUE(cost == ours.end() || sum == 0 || cost->second == sum) << symbol;
  }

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
