// The names that `decode` prints and selects by, in programs as a compiler and a linker make them.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using testing::ElementsAre;

class Names : public testing::Test {
 protected:
  void Capture(std::string_view source, std::string_view flags,
               std::string_view how = "--emulate") {
    folder_.Write("app.c", source);
    Run(fmt::format(
        "gcc -O1 -g -fno-inline -fno-builtin {} app.c -o app; auxreel capture {} -- ./app", flags,
        how));
  }

  std::vector<std::string> Run(const std::string& command) {
    return Lines(Must(fmt::format("set -e; cd {}; {}", folder_.path(), command)).out);
  }

  // What a jq program makes of the samples.
  std::vector<std::string> Decode(std::string_view options, std::string_view program) {
    return Run(fmt::format(
        R"(auxreel decode perf.data --format jsonl {} | jq -r 'select(.type == "sample") | {}')",
        options, program));
  }

  TempDir folder_;
};

TEST_F(Names, AFunctionIsSelectedByEachOfItsNames) {
  Capture(R"(volatile int sink;
             void original(void) { ++sink; }
             void synonym(void) __attribute__((weak, alias("original")));
             int main(void) { synonym(); })",
          "");

  for (const char* name : {"original", "synonym", "'syno*'"}) {
    EXPECT_THAT(Decode(fmt::format("--itrace=c --symbol {}", name), ".sym"), ElementsAre("main"))
        << name;
  }
}

TEST_F(Names, ACallThroughAStubIsACallOfItsFunction) {
  for (const char* flags :
       {"-Wl,-z,now", "-Wl,-z,lazy", "-fcf-protection -Wl,-z,ibtplt", "-fno-plt"}) {
    Capture("int getppid(void); int main(void) { for (int i = 0; i < 3; ++i) getppid(); }", flags);

    for (const char* selection :
         {"--symbol getppid", "--symbol getppid --dso 'libc*'", "--dso 'libc*'"}) {
      EXPECT_THAT(
          Decode(fmt::format("--itrace=c {}", selection), R"(select(.sym == "main") | .sym)"),
          testing::SizeIs(3))
          << flags << ' ' << selection;
    }
  }
}

TEST_F(Names, ACallThroughAStubWithARetpolineIsTimed) {
  for (const char* binding : {"now", "lazy"}) {
    Capture("int abs(int); int main(void) { for (int i = 0; i < 3; ++i) abs(i); }",
            fmt::format("-fuse-ld=lld -Wl,-z,retpolineplt,-z,{}", binding));
    EXPECT_THAT(
        Run("auxreel latency perf.data --func abs --format json | jq .calls,.incomplete_calls"),
        ElementsAre("3", "0"))
        << binding;
  }
}

TEST_F(Names, AReturnAddressAtAFunctionsEndIsNamedByItsCall) {
  constexpr std::string_view kSource = R"(
      void _exit(int);
      volatile long sink;
      __attribute__((noreturn)) void spin(void) { while (++sink < ROUNDS); _exit(0); }
      void caller(void) { spin(); }
      void neighbour(void) { sink = 1; }
      int main(void) { caller(); })";
  for (const auto& [how, rounds] : {std::pair("--emulate", 10'000),
                                    std::pair("-e cpu-clock:u --call-graph dwarf", 30'000'000)}) {
    Capture(kSource, fmt::format("-DROUNDS={} -fno-toplevel-reorder -falign-functions=1", rounds),
            how);

    EXPECT_THAT(Decode("--itrace=i1000ig --symbol spin", R"([.callchain[:3][].sym] | join(" "))"),
                testing::AllOf(testing::Not(testing::IsEmpty()), testing::Each("spin caller main")))
        << how;
  }
}

TEST_F(Names, AThreadHasTheNameOfEachMoment) {
  Capture(R"(#include <sys/prctl.h>
             volatile int sink;
             void early(void) { ++sink; }
             void late(void) { --sink; }
             int main(void) {
               prctl(PR_SET_NAME, "before"), early(), prctl(PR_SET_NAME, "after"), late();
             })",
          "");

  const std::string calls = "--itrace=c --symbol early,late";
  EXPECT_THAT(Decode(calls, R"(.comm + " " + .addr_sym)"),
              ElementsAre("before early", "after late"));
  EXPECT_THAT(Decode(calls + " --comm before", ".addr_sym"), ElementsAre("early"));
  EXPECT_THAT(Run("auxreel decode perf.data " + calls + " | awk '{ print $1 }'"),
              ElementsAre("before", "after"));
  EXPECT_THAT(Run("auxreel decode perf.data --format perf " + calls +
                  " | perf script -i - -F comm | tr -d ' '"),
              ElementsAre("before", "after"));
}

}  // namespace
}  // namespace auxreel::test
