#include <csignal>
#include <set>

#include "base/file.h"
#include "tests/e2e/triggers/fixture.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class Watch : public FlightTest {
 protected:
  void StartWatch(const std::string& options) {
    watch_.emplace("exec " + AsRoot(fmt::format("sh -c 'echo $$ > {}; exec \"$@\"' - auxreel watch "
                                                "-p {} -o {} {}",
                                                dir_ / "pid", program_->pid(), folder_, options)));
    ASSERT_TRUE(WaitUntil(
        [&] { return watch_->err().find("armed") != std::string::npos || !watch_->Running(); }));
    ASSERT_THAT(watch_->err(), HasSubstr("armed"));
  }

  void SignalWatch(int signal) {
    Shell(AsRoot(fmt::format("kill -{} $(cat {})", signal, dir_ / "pid")));
  }

  // Watches the program from before its steps until it ends.
  std::vector<Trigger> Run(const std::string& steps, const std::string& options) {
    StartProgram(steps);
    StartWatch(options);
    return Finish();
  }

  std::vector<Trigger> Finish() {
    Go();
    outcome_ = program_->Wait();
    const Outcome watched = watch_->Wait();
    EXPECT_EQ(watched.status, 0) << watched.err;
    return Triggers();
  }

  // No call that was meant to be slow is missed, and none fires that the program found quick.
  void ExpectSlowCalls(const std::vector<Trigger>& triggers, std::size_t meant) {
    ASSERT_EQ(outcome_.status, 0) << outcome_.err;
    EXPECT_GE(triggers.size(), meant) << watch_->err();
    EXPECT_LE(triggers.size(), std::stoul(outcome_.out)) << watch_->err();
    for (const Trigger& trigger : triggers)
      EXPECT_GT(trigger.time.ns - trigger.start.ns, 5'000'000);
  }

  std::string ExplainAll() {
    return Shell(fmt::format("for f in {}/*; do auxreel explain $f; done 2>&1", folder_)).out;
  }

  std::optional<Process> watch_;
  Outcome outcome_;
};

TEST_F(Watch, KeepsEachSlowRequestAndExplainsIt) {
  const auto triggers = Run("serve=5000", "--when 'handle_request > 5ms'");

  ExpectSlowCalls(triggers, 5);
  EXPECT_THAT(triggers,
              Each(AllOf(Field(&Trigger::function, "handle_request"),
                         Field(&Trigger::tid, program_->pid()), Field(&Trigger::missing_ns, 0))));
  EXPECT_THAT(ExplainAll(), HasSubstr("slow_path"));
  EXPECT_THAT(Shell("perf script -i " + Files().back()).out, HasSubstr("slow_path"));
}

TEST_F(Watch, ExplainsWhereASlowRequestSlept) {
  ExpectSlowCalls(Run("thread block=2000", "--when 'handle_request>5ms'"), 2);
  EXPECT_THAT(ExplainAll(), HasSubstr("wait_for_disk"));
}

TEST_F(Watch, ExceptionsFireNothing) {
  ExpectSlowCalls(Run("throw", "--when 'may_leave > 5ms'"), 1);
}

TEST_F(Watch, LongjmpsFireNothing) { ExpectSlowCalls(Run("jump", "--when 'may_leave > 5ms'"), 1); }

TEST_F(Watch, ARecursionFiresOnce) { ExpectSlowCalls(Run("recurse", "--when 'descend > 5ms'"), 2); }

TEST_F(Watch, ATailCallIsPartOfTheCall) {
  ExpectSlowCalls(Run("tail", "--when 'forward > 5ms'"), 1);
}

TEST_F(Watch, CallersThroughPointersAreLearnt) {
  ExpectSlowCalls(Run("pointer", "--when 'forward > 5ms'"), 1);
}

TEST_F(Watch, TakesCppNamesWithOrWithoutArguments) {
  const auto triggers =
      Run("method", "--when 'shop::Cart::Total > 5ms' --when 'call:shop::Cart::Total(int)'");

  EXPECT_THAT(triggers, ElementsAre(Field(&Trigger::when, "call:shop::Cart::Total(int)"),
                                    Field(&Trigger::function, "shop::Cart::Total"),
                                    Field(&Trigger::function, "shop::Cart::Total")));
}

TEST_F(Watch, FindsAFunctionInALibrary) {
  EXPECT_THAT(Run("raise=10", "--when call:raise"),
              ElementsAre(Field(&Trigger::function, "raise")));
}

TEST_F(Watch, FindsAFunctionInAContainer) {
  const std::string decoy = dir_ / "watched";
  ASSERT_EQ(Shell("cp /bin/true " + decoy).status, 0);
  if (Shell("unshare -Urm true").status != 0) GTEST_SKIP() << "needs user namespaces";
  const std::string enter =
      fmt::format("unshare -Urm sh -c 'mount --bind {} $0 && exec $0 \"$@\"'", binary_);
  binary_ = decoy;
  StartProgram("serve=1000", enter);
  StartWatch("--when 'handle_request > 5ms'");

  ExpectSlowCalls(Finish(), 1);
  EXPECT_THAT(ExplainAll(), HasSubstr("slow_path"));
}

TEST_F(Watch, FollowsAChildAndTouchesNoOtherProcess) {
  const Process bystander(fmt::format("exec {} wait={}", binary_, dir_ / "never"));
  StartProgram(fmt::format("fork wait={} serve=1000", dir_ / "go-child"));
  StartWatch("--when 'handle_request > 5ms'");
  Go();
  std::string child;
  ASSERT_TRUE(WaitUntil([&] {
    child = ReadFile(fmt::format("/proc/{0}/task/{0}/children", program_->pid())).value();
    return !child.empty();
  }));
  EXPECT_TRUE(IsProbed(std::stoi(child)));
  EXPECT_TRUE(IsProbed(program_->pid()));
  EXPECT_FALSE(IsProbed(bystander.pid()));
  dir_.Write("go-child", "");

  const auto triggers = Finish();
  ExpectSlowCalls(triggers, 1);
  EXPECT_THAT(triggers, Each(Field(&Trigger::pid, std::stoi(child))));
}

// Each child makes its one call at once, and is gone before any record could tell of it.
class Children : public Watch, public testing::WithParamInterface<const char*> {};

TEST_P(Children, FireFromTheirFirstCall) {
  std::set<std::int32_t> processes;
  for (const Trigger& trigger : Run(GetParam(), "--when 'handle_request > 5ms'")) {
    processes.insert(trigger.pid);
  }
  EXPECT_EQ(processes.size(), 6) << watch_->err();
}

INSTANTIATE_TEST_SUITE_P(Watch, Children,
                         testing::Values("brood=6 once", "thread brood=6 once", "brood=6 exec once",
                                         "fork sleep=500 brood=6 once"));

TEST_F(Watch, AChildOfAThreadThatWasThereBeforeFiresToo) {
  StartProgram(fmt::format("thread wait={} brood=3 once", dir_ / "later"));
  Go();
  ASSERT_TRUE(WaitUntil(
      [&] { return ListFolder(fmt::format("/proc/{}/task", program_->pid())).size() == 2; }));
  StartWatch("--when 'handle_request > 5ms'");
  dir_.Write("later", "");
  EXPECT_EQ(Finish().size(), 3) << watch_->err();
}

TEST_F(Watch, AProcessKeepsItsProbesWhenItsFirstThreadExits) {
  ExpectSlowCalls(Run("leave once", "--when 'handle_request > 5ms'"), 1);
}

TEST_F(Watch, DataInsideAFunctionIsLeftAlone) {
  Run("table", "--when 'read_table > 1s'");
  EXPECT_THAT(outcome_.out, testing::StartsWith("90 50 c3 58 "));
}

TEST_F(Watch, ALoopAroundTheEntryIsOneCall) {
  EXPECT_THAT(
      Run("loop", "--when 'doze > 15ms' --when call:doze"),
      ElementsAre(Field(&Trigger::when, "call:doze"), Field(&Trigger::when, "doze > 15ms")));
}

TEST_F(Watch, TakesInAFunctionsClonesAndTellsOfInlining) {
  dir_.Write("app.c", R"(
      volatile int sink;
      __attribute__((noinline)) static void cloned(int used, int same) { sink = used * same; }
      void inlined(void) { sink = 1; }
      int main(int count, char **words) { cloned(count, 7); cloned(sink, 7); inlined(); })");
  Must(fmt::format("cd {}; gcc -O3 -g app.c -o app; nm app | grep -F cloned.", dir_.path()));
  const Outcome watched = Must(AsRoot(fmt::format(
      "auxreel watch --when call:cloned --when call:inlined -o {} -- {}", folder_, dir_ / "app")));

  EXPECT_EQ(Files().size(), 2) << watched.err;
  EXPECT_THAT(watched.err,
              AllOf(HasSubstr("'inlined' is also inlined in"), Not(HasSubstr("'cloned' is"))));
}

TEST_F(Watch, SaysWhenALibraryRanWithoutItsProbes) {
  dir_.Write("lib.c", "void served(void) {}");
  dir_.Write("app.c", R"(
      #include <dlfcn.h>
      #include <unistd.h>
      __attribute__((noipa)) void served(void) {}
      int main(int count, char **words) { usleep(300000); dlopen(words[1], RTLD_NOW); sleep(1); })");
  Must(fmt::format("cd {}; gcc app.c -o app; gcc -shared lib.c -o late.so", dir_.path()));
  const auto notices = [&](const std::string& when) {
    return Must(AsRoot(fmt::format("auxreel watch --when {} -o {} -- {} {}", when, folder_,
                                   dir_ / "app", dir_ / "late.so")))
        .err;
  };
  EXPECT_THAT(notices("call:served"), HasSubstr("late.so for a moment without probes"));
  EXPECT_THAT(notices("call:served@" + dir_ / "late.so"), Not(HasSubstr("without probes")));
}

TEST_F(Watch, CountsTheCallsThatItCouldNotTime) {
  Run("throw", "--when 'may_leave > 5ms'");
  EXPECT_THAT(watch_->err(), HasSubstr("; 6 calls not timed"));
}

TEST_F(Watch, StacksReachPastALargeFrame) {
  ASSERT_EQ(Run("deep", "--when 'above_large_frame > 5ms' --window 1ms").size(), 2);
  for (const std::string& file : Files()) {
    EXPECT_THAT(Must("auxreel decode " + file).out, HasSubstr("above_large_frame+")) << file;
  }
  EXPECT_THAT(Must("perf script -i " + Files().front()).out, HasSubstr("above_large_frame+"));
}

TEST_F(Watch, ASnapshotDuringALongCallLeavesThatItsStart) {
  EXPECT_THAT(Run("overlap", "--when 'long_call > 5ms' --when 'handle_request > 5ms'"),
              AllOf(testing::SizeIs(2), Each(Field(&Trigger::missing_ns, 0))));
  EXPECT_THAT(Must("auxreel decode " + Files().back()).out, HasSubstr("slow_path"));
}

TEST_F(Watch, KeepsItsWindowInATimeNamespace) {
  if (Shell(AsRoot("unshare -T true")).status != 0) GTEST_SKIP() << "needs time namespaces";
  for (const char* offset : {"-20", "100"}) {
    const Outcome watched = Shell(AsRoot(
        fmt::format("unshare -T --monotonic {} --fork auxreel watch --when manual -o {} -- sh -c "
                    "'{} serve=3000; kill -USR2 $PPID; sleep 1'",
                    offset, folder_, binary_)));
    ASSERT_THAT(Triggers(), Not(IsEmpty())) << watched.err;
    EXPECT_THAT(Must("auxreel decode " + Files().back()).out, HasSubstr("slow_path")) << offset;
  }
}

TEST_F(Watch, RemovesItsProbesNamesAndThoseThatAKilledOneLeft) {
  const auto names = [&] {
    return Lines(
        Must(AsRoot(fmt::format("unshare -m sh -c 'mkdir -p {0}; mount -t tracefs none {0}; "
                                "cut -d\" \" -f1 {0}/uprobe_events'",
                                dir_ / "tracefs")))
            .out);
  };
  StartProgram("");
  const auto before = names();
  StartWatch("--when call:handle_request");
  std::vector<std::string> ours = names();
  std::erase_if(ours,
                [&](const std::string& name) { return std::ranges::count(before, name) > 0; });
  ASSERT_THAT(ours, Not(IsEmpty()));
  SignalWatch(SIGKILL);
  watch_->Wait();

  EXPECT_TRUE(WaitUntil([&] {
    Must(AsRoot(
        fmt::format("auxreel watch --when call:handle_request -o {} -- {}", folder_, binary_)));
    const auto left = names();
    return std::ranges::find_first_of(left, ours) == left.end();
  }));
}

TEST_F(Watch, FiresOnTheNamedSignalsOnly) {
  EXPECT_THAT(Run("raise=28 raise=10 fork raise=15", "--when signal:usr1,SIGTERM"),
              ElementsAre(Field(&Trigger::signal, SIGUSR1), Field(&Trigger::signal, SIGTERM)));
}

TEST_F(Watch, FiresWhenTheTargetExits) {
  const auto triggers = Run("fork thread serve=1000", "--when exit");

  EXPECT_THAT(triggers, ElementsAre(Field(&Trigger::pid, program_->pid())));
}

TEST_F(Watch, FiresOnTimeOffTheCpu) {
  const auto triggers = Run("sleep=1200", "--when 'offcpu > 1s'");

  ASSERT_THAT(triggers, Not(IsEmpty()));
  EXPECT_GE(triggers.back().time.ns - triggers.back().start.ns, 1'000'000'000);
  EXPECT_EQ(triggers.back().missing_ns, 0);
}

TEST_F(Watch, FiresByHand) {
  StartProgram("");
  StartWatch("");
  SignalWatch(SIGUSR2);
  ASSERT_TRUE(Says(*watch_, "snapshot-000001.data"));

  EXPECT_THAT(Finish(), ElementsAre(Field(&Trigger::when, "manual")));
}

TEST_F(Watch, ACrashCanBeReadAfterTheProgramIsDeleted) {
  const std::string copy = dir_ / "doomed";
  const Outcome watched = Shell(fmt::format(
      "ulimit -c 0; cp {0} {1}; {2}; status=$?; rm {1}; exit $status", binary_, copy,
      AsRoot(fmt::format("auxreel watch --when signal:SEGV,ABRT --when call:last_words -o {} -- {} "
                         "crash",
                         folder_, copy))));

  EXPECT_EQ(watched.status, 128 + SIGSEGV) << watched.err;
  ASSERT_THAT(Triggers(), ElementsAre(Field(&Trigger::function, "last_words"),
                                      Field(&Trigger::signal, SIGSEGV)));
  EXPECT_THAT(Shell("auxreel decode " + Files().back()).out, HasSubstr("slow_path"));
  EXPECT_THAT(Shell("auxreel explain " + Files().back()).out, HasSubstr("slow_path"));
}

TEST_F(Watch, AStormStaysWithinItsBounds) {
  Run("pace=10000", "--when call:handle_request --keep 3");

  EXPECT_EQ(Files().size(), 3);
  EXPECT_THAT(watch_->err(), testing::ContainsRegex("10,?000 triggers.* [1-9][0-9,]* suppressed"));
}

TEST_F(Watch, CooldownSuppresses) {
  EXPECT_EQ(Run("pace=100", "--when call:handle_request --cooldown 10min").size(), 1);
  EXPECT_THAT(watch_->err(), HasSubstr("99 suppressed"));
}

TEST_F(Watch, BeingKilledLeavesNoProbeAndNoHalfFile) {
  StartProgram("pace=100000000");
  StartWatch("--when call:handle_request");
  Go();
  ASSERT_TRUE(WaitUntil([&] { return Files().size() >= 2; }));
  EXPECT_TRUE(IsProbed(program_->pid()));
  SignalWatch(SIGKILL);
  watch_->Wait();

  EXPECT_TRUE(WaitUntil([&] { return !IsProbed(program_->pid()); }));
  EXPECT_TRUE(program_->Running());
  TakeOwnership();
  for (const std::string& file : Files())
    EXPECT_EQ(Shell("auxreel dump --stats " + file).status, 0);
}

TEST_F(Watch, WithoutBpfSaysWhyAndStillFiresByHand) {
  if (ReadNumber("/proc/sys/kernel/perf_event_paranoid").value_or(0) >= 3) {
    GTEST_SKIP() << "this host opens perf events only with CAP_SYS_ADMIN";
  }
  StartProgram("");
  const Outcome watched = Shell(AsRoot(fmt::format(
      "setpriv --bounding-set=-sys_admin,-bpf --inh-caps=-all auxreel watch --when exit -o {} -- "
      "sh -c 'until [ -e {}/snapshot-000001.data ]; do sleep 0.2; kill -USR2 $PPID; sleep 1; done'",
      folder_, folder_)));

  EXPECT_THAT(watched.err, AllOf(HasSubstr("Triggers need root"), Not(HasSubstr("armed"))));
  EXPECT_THAT(Triggers(), AllOf(Not(IsEmpty()), Each(Field(&Trigger::when, "manual"))));
}

TEST_F(Watch, RefusesClearly) {
  StartProgram("");
  const auto refusal = [&](const std::string& options) {
    const Outcome outcome = Shell(AsRoot("auxreel watch " + options));
    EXPECT_NE(outcome.status, 0) << options;
    return outcome.err;
  };
  const std::string target = fmt::format(" -p {} -o {}", program_->pid(), folder_);
  EXPECT_THAT(refusal("--when 'handle_reqest > 1ms'" + target),
              HasSubstr("Did you mean 'handle_request'?"));
  EXPECT_THAT(refusal(fmt::format("--when call:slow_pth -o {} -- {}", folder_, binary_)),
              HasSubstr("Did you mean 'slow_path'?"));
  EXPECT_THAT(refusal("--when call:main@/no/such.so" + target), HasSubstr("/no/such.so"));
  EXPECT_THAT(refusal("--when 'main > 5'" + target), HasSubstr("unit"));
  EXPECT_THAT(refusal("--when exit --emulate -o x -- true"), HasSubstr("emulator"));
  EXPECT_THAT(refusal("--when exit -- true"), HasSubstr("-o"));
}

}  // namespace
}  // namespace auxreel::test
