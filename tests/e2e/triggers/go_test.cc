// Probes in Go programs, whose stacks move and whose calls change threads.

#include "tests/support/go.h"

#include "proto/wire/value.h"
#include "tests/e2e/triggers/fixture.h"

namespace auxreel::test {
namespace {

using testing::HasSubstr;

using GoProbes = FlightTest;

TEST_F(GoProbes, EachSlowRequestOfAnHttpServerGivesOneSnapshot) {
  const Outcome watched =
      Must(AsRoot(fmt::format("auxreel watch --when 'main.serve > 300ms' -o {} -- {}", folder_,
                              BuildGo(dir_, "server", kStrippedGo))));

  // On a busy host the server may find more of them slow than it meant to be.
  const std::vector<Trigger> triggers = Triggers();
  EXPECT_GE(triggers.size(), 6) << watched.err;
  EXPECT_LE(triggers.size(), std::stoul(watched.out)) << watched.err;
  EXPECT_THAT(watched.err, testing::Not(HasSubstr("not timed")));

  // Two of them compute, while others wait beside them on the same threads.
  std::string explained;
  std::size_t computing = 0;
  for (const std::string& file : Files()) {
    const std::string text = Must("auxreel explain " + file).out;
    EXPECT_THAT(text, HasSubstr("[goroutine parked]"));
    computing += text.find("main.spin") != std::string::npos ? 1 : 0;
    explained += text;
  }
  EXPECT_EQ(computing, 2) << explained;
}

TEST_F(GoProbes, AWatchedProgramComputesWhatAnUnwatchedOneDoes) {
  const std::string command = BuildGo(dir_, "patterns", kStrippedGo) + " checksums";
  const std::string expected = Must(command).err;
  ASSERT_EQ(Lines(expected).size(), 100);

  const std::string sums = dir_ / "sums";
  const std::string redirect = fmt::format("sh -c 'exec {} 2>{}'", command, sums);
  const std::string in_file = "@" + dir_ / "patterns";
  Must(
      AsRoot(fmt::format("auxreel watch --when 'main.checked{0} > 1h' --when 'main.descend{0} > 1h'"
                         " -o {1} -- {2}",
                         in_file, folder_, redirect)));
  EXPECT_EQ(Must("cat " + sums).out, expected);

  const auto timed =
      ParseJson(Must(AsRoot(fmt::format("auxreel latency --func main.checked --format json -- {}",
                                        command)))
                    .out)
          .value();
  EXPECT_EQ(timed["calls"].number(), 100'000);
  EXPECT_EQ(timed["incomplete_calls"].number(), 0);
}

TEST_F(GoProbes, ACallThatGrowsTheStackFiresOnce) {
  const Outcome watched = Must(
      AsRoot(fmt::format("auxreel watch --when call:main.descend --cooldown 1h -o {} -- {} grow",
                         folder_, BuildGo(dir_, "patterns"))));
  EXPECT_THAT(watched.err, HasSubstr("201 triggers"));
}

// The first calls show where it returns to, and are counted as not timed.
TEST_F(GoProbes, ACFunctionThatReturnsByATailCallIsTimed) {
  const Outcome outcome =
      Must(AsRoot("auxreel latency --func twice --format json -- " + BuildGo(dir_, "calls_c")));
  const auto timed = ParseJson(outcome.out).value();
  EXPECT_GT(timed["calls"].number(), 0);
  EXPECT_EQ(timed["calls"].number() + timed["incomplete_calls"].number(), 100);
}

TEST_F(GoProbes, AFunctionThatIsAlwaysInlinedIsRefused) {
  const Outcome refused = Shell(AsRoot(fmt::format("auxreel latency --func main.square -- {} grow",
                                                   BuildGo(dir_, "patterns", kStrippedGo))));
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, HasSubstr("//go:noinline"));
}

}  // namespace
}  // namespace auxreel::test
