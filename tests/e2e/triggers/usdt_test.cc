// Static probes, on Debian's Python. It passes a probe only while that one's semaphore is raised.

#include "proto/wire/value.h"
#include "tests/e2e/triggers/fixture.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::Field;
using testing::HasSubstr;
using testing::SizeIs;

class Usdt : public FlightTest {
 protected:
  // Six collections, every other one slow. It waits for the file `go`, and then for `end`.
  std::string script_ = dir_.Write("collect.py", fmt::format(R"(
import gc, os, time
def wait_for(name):
    while not os.path.exists("{}/" + name): time.sleep(0.02)
class Slow:
    def __del__(self): time.sleep(0.3)
gc.disable()
print("ready", flush=True)
wait_for("go")
for _ in range(3):
    slow = Slow(); slow.itself = slow; del slow
    gc.collect()
    gc.collect()
print("done", flush=True)
wait_for("end")
os._exit(0)
)",
                                                             dir_.path()));

  Outcome Run(const std::string& auxreel) {
    Go();
    dir_.Write("end", "");
    return Shell(AsRoot(fmt::format("auxreel {} -- /usr/bin/python3 -IS {}", auxreel, script_)));
  }

  void AwaitLine(const std::string& line) {
    ASSERT_TRUE(WaitUntil([&] { return program_->out().find(line) != std::string::npos; }));
  }

  std::string Semaphore() {
    return Must(AsRoot(fmt::format(
                    "bash -c 'at=$(readelf -n /usr/bin/python3 | grep -A1 gc__start | "
                    "grep -oP \"Semaphore: \\K\\w+\"); dd if=/proc/{}/mem bs=1 skip=$((at)) "
                    "count=2 status=none | od -An -tu2 | tr -d \" \\n\"'",
                    program_->pid())))
        .out;
  }
};

TEST_F(Usdt, FiresWhenTooLongPassesBetweenTwoProbes) {
  const Outcome watched =
      Run("watch --when 'usdt:python:gc-start..gc__done > 250ms' -o " + folder_);

  ASSERT_THAT(Triggers(), AllOf(SizeIs(3), Each(Field(&Trigger::function, "")))) << watched.err;
  EXPECT_THAT(Must("auxreel explain " + Files().front()).out,
              HasSubstr("The time between the probes was"));
}

TEST_F(Usdt, FiresAtAProbeOfARunningProgramAndLowersItsSemaphoreAgain) {
  program_.emplace("exec /usr/bin/python3 -IS " + script_);
  AwaitLine("ready");
  EXPECT_EQ(Semaphore(), "0");
  Process watch("exec " + AsRoot(fmt::format("sh -c 'echo $$ > {}; exec auxreel watch -p {} --when "
                                             "usdt:python:gc__start -o {}'",
                                             dir_ / "pid", program_->pid(), folder_)));
  ASSERT_TRUE(Says(watch, "armed"));
  EXPECT_EQ(Semaphore(), "1");
  Go();
  AwaitLine("done");
  Must(AsRoot(fmt::format("kill -INT $(cat {})", dir_ / "pid")));
  watch.Wait();

  EXPECT_THAT(Triggers(), SizeIs(6));
  EXPECT_EQ(Semaphore(), "0");
}

TEST_F(Usdt, SpansNest) {
  dir_.Write("inner.py", "");
  dir_.Write("outer.py", "import time; time.sleep(0.1); import inner; time.sleep(0.1)");
  script_ = dir_.Write("main.py",
                       fmt::format("import sys; sys.path[0] = '{}'; import outer", dir_.path()));
  const Outcome timed =
      Run("latency --format json --func usdt:python:import-find-load-start..import-find-load-done");
  ASSERT_EQ(timed.status, 0) << timed.err;
  const Value times = ParseJson(timed.out).value();
  EXPECT_GE(times["max_ns"].number(), 200'000'000);
  EXPECT_EQ(times["incomplete_calls"].number(), 0);
}

TEST_F(Usdt, RefusesClearly) {
  const auto refusal = [&](const std::string& when) {
    const Outcome outcome = Run(fmt::format("watch --when '{}' -o {}", when, folder_));
    EXPECT_NE(outcome.status, 0) << when;
    return outcome.err;
  };
  EXPECT_THAT(refusal("usdt:python:gc__strat"), HasSubstr("Did you mean 'usdt:python:gc__start'?"));
  EXPECT_THAT(refusal("usdt:python:gc__start..nothing > 1ms"), HasSubstr("python:gc__done"));
  EXPECT_THAT(refusal("usdt:python:gc__start > 1ms"), HasSubstr("does not name two probes"));
  EXPECT_THAT(refusal("usdt:python:gc__start..gc__done"), HasSubstr("does not name one probe"));
  EXPECT_THAT(refusal("usdt:gc__start"), HasSubstr("usdt:PROVIDER:NAME"));
}

}  // namespace
}  // namespace auxreel::test
