// `top`, in a terminal and from the daemon.
#include <unistd.h>

#include <filesystem>

#include "tests/e2e/views/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

TEST_F(Views, TopInATerminal) {
  const std::string tmux = "tmux -S " + folder / "tmux" + " -f /dev/null ";
  const auto shows = [&](std::string_view text) {
    return WaitUntil(
        [&] { return Try(tmux + "capture-pane -p").out.find(text) != std::string::npos; });
  };
  const Process server("exec " + tmux + "-D");
  ASSERT_TRUE(WaitUntil([&] { return std::filesystem::exists(folder / "tmux"); }));
  Run(tmux +
      "new-session -d -x 120 -y 30 \"auxreel top --interval 100ms --emulate -- "
      "$P/call_patterns forever; echo status \\$?; exec cat\"");
  ASSERT_TRUE(shows("Reindex"));
  Run(tmux + "send-keys a");
  EXPECT_TRUE(shows("Since the start"));
  Run(tmux + "send-keys q");
  ASSERT_TRUE(shows("status 0"));
  EXPECT_THAT(Run(tmux + "capture-pane -p"), AllOf(HasSubstr("Work"), Not(HasSubstr("q quit"))));
  Run(tmux + "kill-server");
}

TEST_F(Views, TopOfOneOfTheDaemonsRecordings) {
  const std::string config = folder.Write(
      "config.toml",
      fmt::format("[daemon]\nstate_dir = '{}'\nemulate_user = {}\n"
                  "[recording.demo]\nitrace = 'cre'\n"
                  "emulate = ['{}', 'requests']\nstart = 'on-subscribe'\n",
                  folder / "state", geteuid(), BuildPath("tests/programs/call_patterns")));
  const Process daemon("exec auxreeld --config " + config + " --socket " + folder / "socket");
  ASSERT_TRUE(WaitUntil([&] { return Try("auxreel status --socket socket").status == 0; }));
  EXPECT_THAT(Run("auxreel top demo --socket socket | sed -n '/Since the start/,$p'"),
              HasSubstr(" 1,000  HandleRequest"));

  // A stream without events must not leave the file's old lines to pass for its own.
  EXPECT_EQ(Run("echo old >out; auxreel stream demo --socket socket --symbol none -o out; cat out"),
            "");
}

}  // namespace
}  // namespace auxreel::test
