// What the tests of history, diff and push share.
#pragma once

#include <string>
#include <string_view>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/text.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {

// usage: app ROUNDS. In each round, parse() loops PARSE times, and three other functions 1000.
inline constexpr std::string_view kHistoryApp = R"(#include <stdlib.h>
    volatile long sum;
    #define WORK(name, n) __attribute__((noinline)) void name(void) { for (long i = 0; i < n; ++i) sum += i; }
    WORK(parse, PARSE)
    WORK(render, 1000)
    WORK(store, 1000)
    WORK(FEATURE, 1000)
    int main(int argc, char** argv) {
      for (long n = atol(argv[1]); n > 0; --n) { parse(); render(); store(); FEATURE(); }
    })";

class InFolder : public ::testing::Test {
 protected:
  // In the test's folder, which is also its home and has the daemon's socket.
  [[nodiscard]] std::string Here(const std::string& command) const {
    return fmt::format(
        "set -e; cd {0}; unset XDG_STATE_HOME STATE_DIRECTORY; "
        "export HOME={0} AUXREEL_SOCKET={0}/socket; {1}",
        folder.path(), command);
  }
  [[nodiscard]] Outcome Try(const std::string& command) const { return Shell(Here(command)); }

  std::string Run(const std::string& command) const {
    const Outcome outcome = Try(command);
    EXPECT_EQ(outcome.status, 0) << command << "\n" << outcome.err;
    return std::string(Trim(outcome.out));
  }

  // Zero if it fails.
  [[nodiscard]] std::uint64_t Number(const std::string& command) const {
    return ParseUnsigned(Trim(Try(command).out)).value_or(0);
  }

  void Build(std::string_view name, int parse = 1000, std::string_view feature = "feature") const {
    folder.Write("app.c", kHistoryApp);
    Run(fmt::format("gcc -O1 -g -fno-omit-frame-pointer -DPARSE={} -DFEATURE={} app.c -o {}", parse,
                    feature, name));
  }

  void ExpectError(const std::string& arguments, int status, std::string_view words) const {
    const Outcome outcome = Try("auxreel " + arguments);
    EXPECT_EQ(outcome.status, status) << arguments << "\n" << outcome.err;
    EXPECT_THAT(outcome.err, ::testing::HasSubstr(words)) << arguments;
  }

  TempDir folder;
};

// A recording of `pid` in the config, that keeps a profile ten times a second.
inline std::string Profiled(pid_t pid, std::string_view more = "") {
  return fmt::format(
      "[recording.api]\npid = {}\nevents = ['cpu-clock']\nfreq = 999\ncallchain = true\n"
      "profile = '100ms'\n{}\n",
      pid, more);
}

}  // namespace auxreel::test
