// Inlined functions in traces, against llvm-symbolizer.
#include <map>
#include <sstream>

#include "base/file.h"
#include "base/text.h"
#include "tests/e2e/names/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

// 100 functions, each with its own copies of a nest of inlined ones.
constexpr std::string_view kNests = R"(
    volatile unsigned long sink;
    #define INLINE static inline __attribute__((always_inline))
    INLINE unsigned long mix(unsigned long x, int k) { return (x ^ x >> (k % 31 + 1)) * (k | 1); }
    INLINE unsigned long fold(unsigned long x, int k) {
      for (int i = 0; i < 3 + sink % 2; ++i) x = i & 1 ? mix(x, k) + sink : mix(x + sink, k + 7);
      return x;
    }
    INLINE void round_of(unsigned long x, int k) { sink = fold(x, k) + mix(fold(x + 1, k + 1), k); }
    #define ONE(k) __attribute__((noinline)) void f##k(void) { round_of(sink, k), round_of(sink, 2 * k); }
    #define TEN(m, k) m(k##0) m(k##1) m(k##2) m(k##3) m(k##4) m(k##5) m(k##6) m(k##7) m(k##8) m(k##9)
    #define ALL(m) TEN(m, 1) TEN(m, 2) TEN(m, 3) TEN(m, 4) TEN(m, 5) TEN(m, 6) TEN(m, 7) TEN(m, 8) TEN(m, 9) TEN(m, 10)
    ALL(ONE)
    #define CALL(k) f##k(), f##k();
    int main(void) { ALL(CALL) return 0; })";

constexpr std::string_view kRequests = R"(
    volatile long sink;
    int getppid(void);
    __attribute__((noinline)) void reindex(void) { for (int i = 0; i < 50000; ++i) sink += i; }
    static inline void parse(int length) { for (int i = 0; i < length; ++i) sink ^= i; }
    static inline void lookup(int id) { if (id == 70) reindex(); sink += getppid(); }
    static inline void handle(int id) { parse(20 + id % 3); lookup(id); }
    int main(int count, char** words) { for (int id = 0; id < 100 * count; ++id) handle(id); })";

// An inlined function that is open several times at once, by recursion.
constexpr std::string_view kRecursion = R"(
    volatile long sink;
    int getppid(void);
    void walk(int depth);
    #define INLINE static inline __attribute__((always_inline))
    INLINE void visit(int depth) { for (int i = 0; i < 3; ++i) if (sink += i, depth > i) walk(depth - 1); }
    INLINE void guard(int depth) { if (depth & 1) sink += getppid(); visit(depth); sink ^= depth; }
    __attribute__((noinline)) void walk(int depth) { if (sink & 1) guard(depth); else visit(depth); ++sink; }
    int main(void) { for (int i = 0; i < 4; ++i) guard(7); return 0; })";

class Inlined : public NamesTest, public ::testing::WithParamInterface<const char*> {
 protected:
  void Capture(std::string_view source) {
    folder.Write("app.c", source);
    Run(fmt::format("{} -O2 -g -no-pie app.c -o app; auxreel capture --emulate -- ./app",
                    GetParam()));
  }

  std::string Json(const std::string& command, std::string_view question) {
    return std::string(
        Trim(Run(fmt::format("auxreel {} --format json | jq -c '{}'", command, question)).out));
  }
};

// Each instruction that ran is put to llvm-symbolizer, and counted under the frames that it gives.
TEST_P(Inlined, EveryInstructionHasTheFramesOfLlvmSymbolizer) {
  Capture(kNests);
  Run(R"(auxreel decode perf.data --itrace=i1i --symbol 'f[0-9]*' --dso app |
         awk '{ for (i = 2; i <= NF; ++i) if ($i ~ /^f[0-9]+\+/) print "0x" $(i - 1) }' |
         sort | uniq -c >ran
         awk '{ print $2 }' ran | llvm-symbolizer-19 --obj=app --inlines --output-style=JSON |
         jq -r '[.Symbol[].FunctionName] | reverse | join(";")' | paste ran - >frames)");
  std::map<std::string, std::uint64_t> expected;
  std::size_t addresses = 0;
  std::istringstream frames(ReadFile(folder / "frames").value());
  std::uint64_t count = 0;
  for (std::string address, stack; frames >> count >> address >> stack; ++addresses) {
    expected[stack] += count;
  }
  EXPECT_GE(addresses, 10'000U);

  Run("rm app; mkdir empty");
  std::map<std::string, std::uint64_t> found;
  for (const std::string& line : Stacks("--inline --cost instructions --symfs empty")) {
    const std::size_t start = line.find(";main;f");
    if (start == std::string::npos) continue;
    const auto words = Split(std::string_view(line).substr(start + 6), ' ');
    found[std::string(words.at(0))] += ParseUnsigned(words.at(1)).value();
  }
  EXPECT_EQ(found, expected);
}

TEST_P(Inlined, AnInlinedFunctionIsAFrameInEveryView) {
  Capture(kRequests);
  EXPECT_THAT(Stacks("--inline --cost count"),
              AllOf(Contains(ContainsRegex(";main;handle;parse 100$")),
                    Contains(ContainsRegex(";main;handle;lookup;reindex 1$")),
                    Contains(ContainsRegex(";main;handle;lookup;[^;]*getppid 100$"))));
  EXPECT_EQ(Json("report perf.data --inline", ".events[0].total"),
            Json("report perf.data", ".events[0].total"));
  EXPECT_THAT(Run("auxreel report perf.data --inline").out, HasSubstr("100  parse  (inlined)"));

  const std::string row = R"(.events[0].functions[] | select(.name == "lookup") | [.calls, 0])";
  EXPECT_EQ(Json("latency perf.data --inline --func lookup", "[.calls, .incomplete_calls]"),
            Json("report perf.data --inline", row));
  EXPECT_EQ(Json("latency perf.data --inline --func parse", ".calls"), "100");
  EXPECT_THAT(Run("auxreel explain perf.data --inline --func handle").out,
              HasSubstr("handle > lookup > reindex"));
  EXPECT_THAT(Run("auxreel export perf.data --inline --format perfetto | strings -n 5").out,
              HasSubstr("parse"));

  EXPECT_THAT(Run("! auxreel latency perf.data --func parse").err, HasSubstr("--inline"));
  EXPECT_THAT(Run("auxreel decode perf.data --itrace=cr --format perf -o calls.data; "
                  "! auxreel report calls.data --inline")
                  .err,
              HasSubstr("needs every branch"));
}

// The table of `report` is summed with no tree. A choice of code, even of all, needs the tree.
TEST_P(Inlined, TheTableHasTheSumsOfTheTree) {
  Capture(kRecursion);
  constexpr std::string_view kRows =
      "[.events[0].functions[] | [.name, .self, .total, .calls]] | sort";
  for (const char* options :
       {"perf.data --cost instructions", "perf.data --cost instructions --from 90us"}) {
    const std::string report = fmt::format("report --inline {}", options);
    EXPECT_EQ(Json(report, kRows), Json(report + " --dso '*'", kRows)) << options;
  }
  const std::string row = R"(.events[0].functions[] | select(.name == "visit") | .calls)";
  EXPECT_EQ(Json("report perf.data --inline", row),
            Json("latency perf.data --inline --func visit", ".calls"));
}

TEST_P(Inlined, TheDwarfAddsWhatWasMissingAtTheCapture) {
  folder.Write("app.c", kRequests);
  Run(
      fmt::format("{} -O2 -g -gsplit-dwarf -c app.c; cc app.o -o app; mv app.dwo away; "
                  "auxreel capture --emulate -- ./app; mv away app.dwo",
                  GetParam()));
  EXPECT_THAT(Stacks("--inline --cost count"), Contains(ContainsRegex(";main;handle;parse 100$")));
}

TEST_F(NamesTest, AFunctionThatLacksItsScopeIsSuggested) {
  folder.Write(
      "app.cc",
      "namespace shop::orders { void Handle() {} } int main() { shop::orders::Handle(); }");
  Run("g++ app.cc -o app; auxreel capture --emulate --no-code -- ./app");
  EXPECT_THAT(Run("! auxreel latency perf.data --func orders::Handle").err,
              HasSubstr("Did you mean shop::orders::Handle?"));
}

INSTANTIATE_TEST_SUITE_P(Compilers, Inlined, ::testing::Values("gcc", "clang-19"));

}  // namespace
}  // namespace auxreel::test
