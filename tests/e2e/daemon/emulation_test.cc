// Whom the config's commands run as, and what becomes of them when their worker dies.
#include <csignal>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/e2e/daemon/clients.h"
#include "tests/support/as_root.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

// A daemon as the unit runs it: not root, and without CAP_KILL.
constexpr std::string_view kLikeTheUnit =
    "setpriv --reuid 60005 --regid 60005 --groups 60006 --inh-caps +setuid,+setgid,+sys_ptrace "
    "--ambient-caps +setuid,+setgid,+sys_ptrace";

class EmulatedCommands : public ::testing::Test {
 protected:
  // The programs are copied to where any user can get at them.
  Daemon Start(std::string_view user, std::string_view script, std::string_view launcher) {
    Must(
        fmt::format("cd {}; mkdir -p bin lib/auxreel; cp {} {} bin; cp {} lib/auxreel; "
                    "chmod -R a+rwX .",
                    dir_.path(), BuildPath("bin/auxreeld"), Ticker(),
                    BuildPath("lib/auxreel/auxreel-emulator")));
    return {dir_,
            fmt::format("emulate_user = '{}'\n[recording.a]\nemulate = ['sh', '-c', '''{}''']\n"
                        "itrace = 'c'\nstart = 'on-subscribe'",
                        user, script),
            fmt::format("exec() {{ shift; builtin exec {} bin/auxreeld \"$@\"; }}", launcher)};
  }

  [[nodiscard]] std::string Read(std::string_view file) const {
    return Shell(fmt::format("cat {}/{}", dir_.path(), file)).out;
  }

  TempDir dir_;
};

TEST_F(EmulatedCommands, RunAsAUserWithoutRightsWhoseFilesAreFound) {
  if (RanAgainAsRoot()) return;
  const std::string user = Shell("id -u auxreel-emulate || echo 65532").out;
  for (const std::string_view launcher : {std::string_view(), kLikeTheUnit}) {
    const Daemon daemon = Start("", "cat /proc/$$/status >status; exec bin/ticker 3", launcher);
    EXPECT_THAT(daemon.Run("auxreel stream a --symbol tick").out, HasSubstr(" tick")) << launcher;
    EXPECT_THAT(Read("status"), AllOf(HasSubstr("\t" + user + "Gid:"), Not(HasSubstr("\t60006")),
                                      ContainsRegex("CapPrm:\t0+\n")));

    Must("chmod 666 " + daemon.socket());
    EXPECT_THAT(daemon
                    .Run(fmt::format("cp {} bin; setpriv --reuid {} bin/auxreel status",
                                     BuildPath("bin/auxreel"), std::stoi(user)))
                    .err,
                HasSubstr("has no rights here"));
  }
}

TEST_F(EmulatedCommands, EndWithAStopAndWithTheirWorker) {
  if (RanAgainAsRoot()) return;
  for (const bool kill_worker : {false, true}) {
    const Daemon daemon = Start("60007", "echo $$ >pid; exec sleep 600", kLikeTheUnit);
    Process client(daemon.Here("auxreel stream a --symbol none"));
    ASSERT_TRUE(daemon.Reaches("a", "running"));
    ASSERT_TRUE(WaitUntil([&] { return Read("pid").ends_with('\n'); }));
    const pid_t command = std::stoi(Read("pid"));
    EXPECT_EQ(Must(fmt::format("stat -c %u {}/pid", dir_.path())).out, "60007\n");
    if (kill_worker) {
      const auto worker = static_cast<pid_t>(daemon.StatusOf("a")["worker_pid"].number());
      ASSERT_GT(worker, 0);
      kill(worker, SIGKILL);
    } else {
      EXPECT_EQ(daemon.Run("auxreel stop a").status, 0);
    }
    EXPECT_EQ(client.Wait().status != 0, kill_worker);
    EXPECT_NE(kill(command, 0), 0);
    Must(daemon.Here("rm pid"));
  }
}

TEST_F(EmulatedCommands, MustBeOpenToTheirUser) {
  if (RanAgainAsRoot()) return;
  Must(fmt::format("install -m 700 {} {}", Ticker(), dir_.path()));
  const Daemon daemon(dir_,
                      "emulate_user = ''\n[recording.a]\nemulate = ['./ticker', '1']\n"
                      "start = 'on-subscribe'");
  EXPECT_THAT(daemon.Run("auxreel stream a").err,
              AllOf(HasSubstr("Permission denied"), HasSubstr("set emulate_user")));
}

TEST_F(EmulatedCommands, AreNeverRunAsAnotherUserThanTheOneNamed) {
  if (RanAgainAsRoot()) return;
  constexpr std::string_view kOrdinary = "setpriv --reuid 60005 --regid 60005 --clear-groups";
  const auto errors = [&](std::string_view user) {
    return Start(user, "id -u >user", kOrdinary).Run("auxreel stream a --symbol none").err;
  };
  EXPECT_THAT(errors("60007"), HasSubstr("cannot run a command as '60007'"));
  EXPECT_THAT(errors("no-such-user"), HasSubstr("'no-such-user', which this host lacks"));
  EXPECT_EQ(Read("user"), "");
  EXPECT_THAT(errors(""), HasSubstr("nothing lost"));
  EXPECT_EQ(Read("user"), "60005\n");
}

}  // namespace
}  // namespace auxreel::test
