#include "tests/e2e/history/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class DiffCommand : public InFolder {
 protected:
  void Trace(std::string_view program, std::string_view file) const {
    Run(fmt::format("auxreel capture --emulate --no-code -o {} -- ./{} 50", file, program));
  }
  [[nodiscard]] int Gate(const std::string& arguments) const {
    return Try("auxreel diff --cost instructions --fail-over 1% " + arguments).status;
  }
};

TEST_F(DiffCommand, TheGateNeverFailsOneProgramAndAlwaysOneThatDoesTwoPercentMore) {
  Build("app");
  Trace("app", "old.data");
  for (int run = 0; run < 20; ++run) {
    Trace("app", "new.data");
    ASSERT_EQ(Try("auxreel diff old.data new.data --cost instructions --fail-over 0%").status, 0)
        << run;
  }

  // Under another name, with 90 more turns of a loop to every 4,000. With the start-up, that is 2%.
  Build("slower", 1090);
  Trace("slower", "new.data");
  EXPECT_EQ(Gate("old.data new.data"), 4);
  EXPECT_EQ(Gate("new.data old.data"), 0);
  EXPECT_EQ(Gate("old.data new.data --symbol render"), 0);
  EXPECT_EQ(Gate("old.data new.data --symbol parse"), 4);
  EXPECT_EQ(Run("auxreel diff old.data new.data --cost instructions --format json | jq -c '[.unit, "
                "(.new / .old * 100 | round), (.functions[0] | .name, (.new - .old) % (90 * 50), "
                "(.dso | endswith(\"/slower\")))]'"),
            R"(["instructions",102,"parse",0,true])");

  // A baseline can be kept as a small file, which needs no program.
  Run("auxreel export old.data --cost instructions --format pprof -o old.pb.gz; rm app");
  EXPECT_EQ(Gate("old.pb.gz new.data"), 4);
  EXPECT_EQ(Gate("old.pb.gz new.data --symbol render"), 0);
}

TEST_F(DiffCommand, ItDrawsWhatGrewInRedAndWhatWentInBlue) {
  Build("app", 1000, "gone");
  Build("other", 3000, "come");
  Trace("app", "old.data");
  Trace("other", "new.data");
  Run("auxreel diff old.data new.data --cost instructions --format flamegraph -o diff.svg;"
      "python3 -c 'import xml.dom.minidom as x; x.parse(\"diff.svg\")'");
  const auto frame = [&](std::string_view name) {
    return Run(fmt::format("tr -d '\\n' <diff.svg | grep -oP '<g data-name=\"{}\".*?</g>'", name));
  };
  EXPECT_THAT(frame("parse"), HasSubstr("hsl(4,"));
  EXPECT_THAT(frame("come"), AllOf(HasSubstr("hsl(4,"), HasSubstr("(new)")));
  EXPECT_THAT(frame("gone"), AllOf(HasSubstr("hsl(210,"), HasSubstr("-100.0%")));
  EXPECT_THAT(frame("render"), HasSubstr("#e3e5e8"));

  // A gate that could not fail is refused.
  ExpectError("diff old.data new.data --symbol pasre --fail-over 1%", 1, "pasre");
  EXPECT_EQ(Gate("old.data new.data --symbol come"), 4);
  ExpectError("diff old.data new.data --fail-over 0.05", 2, "'0.05'");
  ExpectError("diff old.data", 2, "two things");
  ExpectError("diff old.data new.data --window 1s", 2, "--window is for --at");
  ExpectError("diff old.data --at 2020-01-01", 1, "no data from 2019-12-31");
  Run("auxreel decode new.data --itrace=i1000i --format perf -o samples.data; head -c 9000 "
      "new.data >cut.data");
  ExpectError("diff old.data samples.data", 2, "samples of");
  EXPECT_THAT(Gate("old.data cut.data"), ::testing::AnyOf(1, 3));
}

}  // namespace
}  // namespace auxreel::test
