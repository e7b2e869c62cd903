// Every file that we write reads the same after its program is replaced, and on a host without it.
#include <csignal>
#include <filesystem>

#include <gmock/gmock.h>

#include "base/result.h"
#include "tests/support/as_root.h"
#include "tests/support/daemon.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// Runs for as many rounds as its argument says.
constexpr std::string_view kProgram = R"(
    #include <stdlib.h>
    #include <string.h>
    char buffer[1 << 16];
    __attribute__((noinline)) void SPIN(void) { for (volatile int i = 0; i < 2000; ++i) {} }
    int main(int argc, char** argv) {
      for (long n = atol(argv[1]); n > 0; --n) { SPIN(); memset(buffer, n, sizeof buffer); }
    })";

// The parameter is the linker's --build-id.
class Redeploy : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    folder.Write("app.c", kProgram);
    std::filesystem::create_directory(folder / "empty");
    Deploy("function_that_ran");
  }

  Outcome Run(const std::string& command) const {
    return Must(fmt::format("set -e; cd {}; export HOME=$PWD; {}", folder.path(), command));
  }

  // In place, so that the inode stays.
  void Deploy(std::string_view function) const {
    Run(fmt::format("gcc -O1 -DSPIN={} -Wl,--build-id={} app.c -o new; cp new app", function,
                    GetParam()));
  }

  void ExpectToOutliveTheProgram(const std::vector<std::string>& files) const {
    std::vector<std::string> before;
    for (const std::string& file : files) {
      before.push_back(Run("auxreel decode " + file).out);
      EXPECT_THAT(before.back(), HasSubstr("function_that_ran")) << file;
    }
    Deploy("function_that_is_new");
    for (std::size_t i = 0; i < files.size(); ++i) {
      for (const char* command :
           {"auxreel decode {}", "cat {} | auxreel decode - --symfs empty",
            "unshare -u sh -c 'hostname elsewhere; auxreel decode {} --symfs empty'"}) {
        const Outcome after = Run(fmt::format(fmt::runtime(command), files[i]));
        EXPECT_EQ(Difference(Lines(after.out), Lines(before[i])), "") << command << files[i];
        EXPECT_THAT(after.err, Not(HasSubstr("cannot read"))) << command << files[i];
      }
    }
  }

  TempDir folder;
};

TEST_P(Redeploy, CapturesAndConversionsKeepTheirNames) {
  if (RanAgainAsRoot()) return;
  Run("auxreel capture -e cpu-clock -g -o samples.data -- ./app 20000;"
      "auxreel capture -e cpu-clock --call-graph dwarf -F 500 -z -o stacks.data -- ./app 20000;"
      "auxreel capture -e cpu-clock -o - -- ./app 20000 >pipe.data;"
      "auxreel capture --emulate --itrace=cr -o live.data -- ./app 2;"
      "auxreel capture --emulate -o trace.data -- ./app 2;"
      "auxreel decode trace.data --itrace=i100ig --format perf -o decoded.data;"
      "perf record -q -N -e cpu-clock -o perfs.data ./app 20000;"
      "auxreel decode perfs.data --format perf -o converted.data;"
      "auxreel decode stacks.data --symfs empty --format perf -o again.data");
  EXPECT_THAT(Run("auxreel decode again.data --symfs empty").out, HasSubstr("_start+"));
  for (const char* file : {"samples", "stacks", "live", "decoded", "converted"}) {
    EXPECT_THAT(Run(fmt::format("perf script -i {}.data", file)).out,
                HasSubstr("function_that_ran"));
  }
  ExpectToOutliveTheProgram({"samples.data", "stacks.data", "pipe.data", "live.data",
                             "decoded.data", "converted.data", "again.data"});
}

TEST_P(Redeploy, EachRotatingFileAndEachStreamHasItsOwnNames) {
  if (RanAgainAsRoot()) return;
  Process app(fmt::format("cd {}; exec ./app 1000000000", folder.path()));
  ASSERT_TRUE(
      WaitUntil([&] { return Shell(fmt::format("cat /proc/{}/comm", app.pid())).out == "app\n"; }));
  const Daemon daemon(folder, fmt::format("[recording.r]\npid = {}\nevents = ['cpu-clock']\n"
                                          "max_disk = '64K'\n",
                                          app.pid()));
  ASSERT_TRUE(daemon.Reaches("r", "running"));
  // The second subscriber shares the first one's encoder, and comes after all names have gone out.
  const auto subscribe = [&](std::string_view to) {
    return std::make_unique<Process>(
        daemon.Here(fmt::format("exec auxreel stream r --format perf {}", to)));
  };
  const auto names_it = [&](const std::string& file) {
    return WaitUntil([&] {
      return CountOf(daemon.Run("auxreel decode " + file).out, "function_that_ran") > 100;
    });
  };
  const auto early = subscribe("-o early.data");
  ASSERT_TRUE(names_it("early.data"));
  const auto late = subscribe(">late.data");
  ASSERT_TRUE(names_it("late.data"));
  ASSERT_TRUE(
      WaitUntil([&] { return daemon.Run("ls state/r/* | grep -v 00000001-").status == 0; }));
  ASSERT_TRUE(names_it("$(ls state/r/* | grep -v 00000001- | head -1)"));
  Must(daemon.Here("auxreel stop r"));
  EXPECT_EQ(early->Wait().status + late->Wait().status, 0);
  app.Signal(SIGKILL);
  app.Wait();

  if (GetParam() != "none") {
    const std::string id = Run("readelf -n app | awk '/Build ID/ { printf $3 }'").out;
    EXPECT_THAT(Run("perf buildid-list -i early.data").out, HasSubstr(id));
    EXPECT_THAT(Run("cat late.data | perf script -i - --show-mmap-events").out,
                AllOf(HasSubstr(id), HasSubstr("function_that_ran")));
  }
  ExpectToOutliveTheProgram(
      {"early.data", "late.data", "$(ls state/r/* | grep -v 00000001- | head -1)"});
}

TEST_P(Redeploy, WithoutItsNamesAFileIsSmallerByLittleAndNeverNamedFromTheNewProgram) {
  if (RanAgainAsRoot()) return;
  Run("auxreel capture -e cpu-clock -g --no-code -o bare.data -- ./app 20000;"
      "auxreel capture -e cpu-clock -g -o named.data -- ./app 20000;"
      "auxreel decode named.data --format perf --no-code -o stripped.data;"
      "auxreel capture --emulate --itrace=c --no-code -o calls.data -- ./app 2");
  EXPECT_LT(std::filesystem::file_size(folder / "named.data"),
            std::filesystem::file_size(folder / "stripped.data") + 100'000);
  EXPECT_THAT(Run("auxreel decode bare.data").out, HasSubstr("function_that_ran"));

  Deploy("function_that_is_new");
  for (const std::string file : {"bare.data", "stripped.data", "calls.data"}) {
    EXPECT_EQ(Shell("grep -c function_that " + folder / file).out, "0\n") << file;
    const Outcome decoded = Run("auxreel decode " + file);
    EXPECT_THAT(decoded.out, Not(HasSubstr("function_that"))) << file;
    EXPECT_THAT(decoded.err, AllOf(HasSubstr(folder / "app"), HasSubstr("--symfs"))) << file;
  }
}

INSTANTIATE_TEST_SUITE_P(BuildIds, Redeploy, ::testing::Values("sha1", "none"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace auxreel::test
