#include <linux/sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include <gmock/gmock.h>

#include "daemon/access/rules.h"
#include "recorder/input.h"
#include "tests/support/as_root.h"
#include "tests/support/process.h"

namespace auxreel {
namespace {

using ::testing::HasSubstr;

// A child of user `uid` that sleeps. With `pid`, under that number.
pid_t SpawnAs(uid_t uid, pid_t pid = 0) {
  clone_args arguments{.exit_signal = SIGCHLD,
                       .set_tid = pid != 0 ? reinterpret_cast<std::uintptr_t>(&pid) : 0,
                       .set_tid_size = pid != 0 ? 1U : 0U};
  const auto child = static_cast<pid_t>(syscall(SYS_clone3, &arguments, sizeof arguments));
  if (child != 0) return child;
  syscall(SYS_setresgid, uid, uid, uid);
  syscall(SYS_setresuid, uid, uid, uid);
  prctl(PR_SET_DUMPABLE, 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  pause();
  _exit(0);
}

void Reap(pid_t pid) {
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);
}

TEST(Rules, APidThatIsReusedAfterTheCheckIsNeverTraced) {
  if (test::RanAgainAsRoot()) return;
  const Peer member{.uid = 60001, .gid = 60001, .groups = {60001}};
  const pid_t pid = SpawnAs(member.uid);
  ASSERT_GT(pid, 0);
  RecordingConfig request;
  request.spec.capture = {.pids = {pid}, .events = {{"cpu-clock"}}};
  Result<LiveSettings> settings;
  ASSERT_TRUE(
      test::WaitUntil([&] { return !!(settings = Rules(0, {}).MayRecord(member, request)); }));
  EXPECT_TRUE(OpenLiveInput(request.spec, *settings));

  Reap(pid);
  ASSERT_EQ(SpawnAs(60002, pid), pid);
  const auto input = OpenLiveInput(request.spec, *settings);
  Reap(pid);
  ASSERT_FALSE(input);
  EXPECT_THAT(input.error().message, HasSubstr("It may have exited"));
}

}  // namespace
}  // namespace auxreel
