// Runtimes that generate code, as Debian has them: their hot functions have names and callers.
#include "tests/e2e/names/fixture.h"
#include "tests/support/as_root.h"

namespace auxreel::test {
namespace {

using ::testing::ContainsRegex;

class Runtimes : public NamesTest {
 protected:
  // The runtime's files in /tmp are removed before the capture is read.
  void Capture(std::string_view how, std::string_view command) {
    Run(
        fmt::format("unset NODE_EXTRA_CA_CERTS NODE_OPTIONS; "
                    "auxreel capture {} -- sh -c 'echo $$ >pid; exec {}'; "
                    "rm -f /tmp/perf-$(cat pid).map {{/tmp,.}}/jit-$(cat pid).dump",
                    how, command));
  }

  std::string HottestStackWith(std::string_view name) {
    return Run(fmt::format("auxreel export perf.data --format folded | grep -F '{}' | "
                           "awk '{{ print $NF, $0 }}' | sort -n | tail -1",
                           name))
        .out;
  }
};

constexpr std::string_view kFramePointers = "-e cpu-clock:u -F 1000 --call-graph fp";
constexpr std::string_view kStackCopies = "-e cpu-clock:u -F 500 --call-graph dwarf,16384";

TEST_F(Runtimes, Python) {
  if (RanAgainAsRoot()) return;
  if (Shell("python3 -c 'import sys; sys.exit(sys.version_info < (3, 13))'").status != 0) {
    GTEST_SKIP() << "python3 is older than 3.13, and so has no -X perf_jit";
  }
  folder.Write("hot.py", R"(
import sys
def leaf(n):
    for i in range(n): n ^= i
def middle(n): leaf(n)
for _ in range(20): middle(int(sys.argv[1]))
)");
  const auto calls = ContainsRegex("Py_BytesMain;.*py::<module>:.*py::middle:.*py::leaf:");
  for (const char* option : {"perf", "perf_jit"}) {
    Capture(kStackCopies, fmt::format("python3 -IS -X {} hot.py 100000", option));
    EXPECT_THAT(HottestStackWith("py::leaf"), calls) << option;
  }
  Capture("--emulate", "python3 -IS -X perf_jit hot.py 1000");
  EXPECT_THAT(HottestStackWith("py::leaf"), calls);
}

TEST_F(Runtimes, Node) {
  if (RanAgainAsRoot()) return;
  folder.Write("hot.js", R"(
      function leaf(n) { let s = 0; for (let i = 0; i < n; i++) s = (s + i * 7) % 1009; return s; }
      function middle(n) { return leaf(n) + 1; }
      for (let i = 0; i < 200; i++) middle(+process.argv[2]);)");
  constexpr std::string_view kNode = "node --interpreted-frames-native-stack --no-turbo-inlining";
  const auto calls = ContainsRegex("node::Start.*middle [^;]*hot.js.*leaf [^;]*hot.js");
  Capture(kFramePointers, fmt::format("{} --perf-basic-prof hot.js 100000", kNode));
  EXPECT_THAT(HottestStackWith("leaf "), calls);
  Capture(kStackCopies, fmt::format("{} --perf-prof hot.js 100000", kNode));
  EXPECT_THAT(HottestStackWith("leaf "), calls);
}

// The collector frees each function's code, and a later one gets its address.
TEST_F(Runtimes, NodeInATrace) {
  folder.Write("churn.js", R"(
      for (let k = 0; k < 6; k++) {
        const f = eval(`(function made${k}(n) { let s = 0; while (n--) s = (s + n * ${k + 3}) % 1009; return s; })`);
        (function caller() { for (let i = 0; i < 20; i++) f(500); })();
        gc();
      })");
  Capture("--emulate",
          "node --perf-prof --interpreted-frames-native-stack --expose-gc --single-threaded "
          "--no-turbo-inlining churn.js");
  const Outcome stacks = Run("auxreel export perf.data --format folded --symbol '*made*'");
  EXPECT_THAT(stacks.err, ::testing::HasSubstr("nothing lost"));
  EXPECT_THAT(stacks.out, ContainsRegex(":.caller [^\n]*:.made0 "));
  // Each interpreted function has a copy of the same few instructions.
  EXPECT_THAT(stacks.out + stacks.err, ContainsRegex(":.made5 |the name of an earlier function"));
}

TEST_F(Runtimes, Java) {
  if (RanAgainAsRoot()) return;
  folder.Write("Hot.java", R"(
      public class Hot {
        static long leaf(int n) { long s = 0; for (int i = 0; i < n; i++) s = (s + i) % 1009; return s; }
        static long middle(int n) { return leaf(n) + 1; }
        public static void main(String[] arguments) {
          long sum = 0;
          for (int i = 0; i < 40000; i++) sum += middle(Integer.parseInt(arguments[0]));
          System.out.println(sum);
        }
      })");
  Run("javac -J-XX:TieredStopAtLevel=1 Hot.java");
  constexpr std::string_view kJava =
      "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions "
      "-XX:+DumpPerfMapAtExit -XX:-Inline -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xbatch Hot";
  const auto calls = ContainsRegex("JavaMain;.*;Interpreter;.*Hot.middle\\(int\\);long Hot.leaf");
  Capture(kFramePointers, fmt::format("{} 1000", kJava));
  EXPECT_THAT(HottestStackWith("Hot.leaf"), calls);
  Capture("--emulate", fmt::format("{} 20", kJava));
  EXPECT_THAT(HottestStackWith("Hot.leaf"), calls);
}

}  // namespace
}  // namespace auxreel::test
