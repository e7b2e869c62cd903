#include "tests/e2e/lines/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::HasSubstr;

// For each compiler, at -O2.
class ExplainLines : public LinesTest, public ::testing::WithParamInterface<const char*> {
 protected:
  void Explain(const std::string& way) {
    Trace(fmt::format("{} -O2 -g -Wl,-z,now", GetParam()), "requests.c", way);
    Run("auxreel explain perf.data --func Handle --format json >explained.json");
  }

  std::string Ask(const std::string& query) {
    return std::string(Trim(Run(fmt::format("jq -c '.divergences | {}' explained.json", query))));
  }

  // As "[.kind, .line]" gives it.
  std::string At(std::string_view kind, const std::string& mark) {
    return fmt::format("[\"{}\",{}]", kind, LineOf("requests.c", mark));
  }
};

TEST_P(ExplainLines, ARareBranch) {
  Explain("rare");
  EXPECT_EQ(Ask(".[0] | [.kind, .line]"), At("branch", "rare"));
  EXPECT_EQ(Ask(".[0] | [.function, .inlined, .slowest, .typical]"), R"(["Lookup",true,1,0])");
  EXPECT_EQ(Ask(".[0].callers[0].line"), LineOf("requests.c", "lookup"));
  EXPECT_THAT(Run("auxreel explain - --func Handle <perf.data"),
              HasSubstr(fmt::format("requests.c:{} in Lookup", LineOf("requests.c", "rare"))));
}

TEST_P(ExplainLines, ALongerLoop) {
  Explain("loop");
  EXPECT_EQ(Ask("map([.kind, .line])"), '[' + At("loop", "loop") + ']');
  // A compiler may do two trips in one.
  EXPECT_EQ(Ask(".[0] | .slowest / .typical"), "500");
}

TEST_P(ExplainLines, ARetry) {
  Explain("retry");
  EXPECT_EQ(Ask(".[0] | [.kind, .line]"), At("branch", "retry"));
  EXPECT_EQ(Ask(".[1] | [.kind, .line]"), At("loop", "retry"));
  EXPECT_EQ(Ask(".[1] | [.slowest, .typical]"), "[5,0]");
}

TEST_P(ExplainLines, ALoopTwoCallsDown) {
  Explain("deep");
  EXPECT_EQ(Ask(".[0] | [.kind, .line]"), At("loop", "deep"));
  EXPECT_EQ(Ask(".[0].callers[0].line"), LineOf("requests.c", "checksum"));
}

TEST_P(ExplainLines, TheCopiesOfAnUnrolledLoopAddUp) {
  folder.Write("app.c", R"(volatile int sink;
static inline void Spin(int turns) { for (int i = 0; i < turns; ++i) sink += i; }
__attribute__((noinline)) void Handle(int turns) {
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i) Spin(turns);
}
int main(int argc, char** argv) { for (int i = 0; i < 30; ++i) Handle(i == 16 + argc ? 800 : 8); }
)");
  Run(
      fmt::format("{} -O2 -g -o app app.c; auxreel capture --emulate -- ./app; "
                  "auxreel explain perf.data --func Handle --format json >explained.json",
                  GetParam()));
  EXPECT_EQ(Ask("map([.kind, .line, .slowest_reached, .slowest / .typical])"),
            R"([["loop",2,16,100]])");
}

TEST_P(ExplainLines, ACallThroughAPointer) {
  Explain("pointer");
  EXPECT_EQ(Ask("map([.kind, .line])"), '[' + At("branch", "pointer") + ']');
}

TEST_P(ExplainLines, ABranchThatLeadsToASleep) {
  Explain("sleep");
  EXPECT_EQ(Ask("map([.kind, .line])"), '[' + At("branch", "sleep") + ']');
}

TEST_P(ExplainLines, TheTypicalCallMayBeInAnotherProcess) {
  Run(
      fmt::format("{} -O2 -g -o program $S/requests.c; auxreel capture --emulate -- "
                  "sh -c './program deep; LD_PRELOAD=libm.so.6 ./program'; "
                  "auxreel explain perf.data --func Handle --format json >explained.json",
                  GetParam()));
  EXPECT_EQ(Run("jq '.slowest.pid != .typical.pid' explained.json"), "true\n");
  EXPECT_EQ(Ask("map([.kind, .line])"), '[' + At("loop", "deep") + ']');
}

INSTANTIATE_TEST_SUITE_P(Compilers, ExplainLines, ::testing::Values("gcc", "clang-19"));

}  // namespace
}  // namespace auxreel::test
