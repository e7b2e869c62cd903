// The branches here have the shapes that Linux 6.1 gives.

#include <gmock/gmock.h>

#include "tests/decoder/analysis/calls_fixture.h"

namespace auxreel::test {
namespace {

using ::testing::HasSubstr;
namespace flag = branch_flag;

constexpr unsigned kInterrupt = flag::kCall | flag::kAsync | flag::kInterrupt;
constexpr unsigned kIret = flag::kReturn | flag::kInterrupt;

class KernelCalls : public CallsFixture, private ThreadStates::Listener {
 protected:
  KernelCalls()
      : CallsFixture({"main", "a", "b"}, {"entry",
                                          "sleep",
                                          "__schedule",
                                          "__switch_to",
                                          "finish",
                                          "pt_stop",
                                          "pt_start",
                                          "wrmsr",
                                          "ret_from_fork",
                                          "do_exit",
                                          "do_task_dead",
                                          "do_idle",
                                          "native_safe_halt",
                                          "irq",
                                          "nmi",
                                          "intel_pt_interrupt",
                                          "handler",
                                          "copy",
                                          "__x86_indirect_thunk_rax",
                                          "its_return_thunk",
                                          "__SCT__handler"}) {}

  Walk& Syscall(Walk& thread) const {
    return thread.Take(stage.At("entry"), flag::kCall | flag::kSyscall, 2);
  }

  // Up to the first instruction of another task.
  static Walk& Schedule(Walk& thread) { return thread.Call("__schedule").Call("__switch_to"); }

  // A thread that takes the CPU from `walk`.
  Walk Next(std::int32_t tid) {
    Walk next(stage, tracker);
    next.tid = tid;
    next.time = walk.time;
    next.ip = stage.At("__switch_to", 8);
    return next;
  }

  void Record(const SidebandBody& body, std::int32_t tid, std::uint64_t time) {
    const SidebandEvent event{{body, {.pid = Stage::kPid, .tid = tid, .time = {time}, .cpu = 0}}};
    states.OnSideband(event);
    tracker.OnSideband(event);
  }

  void StopTracing() { walk.Call("pt_stop").Call("wrmsr").Jump("wrmsr", 4).Interrupt(); }

  SchedEvents sched;
  ThreadStates states{sched, *this};

 private:
  void OnChange(std::int32_t tid, Activity activity, PerfTime since) override {
    tracker.OnChange(tid, activity, since);
  }
  void OnInterval(const ThreadInterval& interval) override { tracker.OnInterval(interval); }
};

TEST_F(KernelCalls, ARetpolineThatEndsInAReturnThunkAndAStaticCallVanish) {
  Syscall(Main()).Call("__x86_indirect_thunk_rax");
  walk.Take(walk.ip + 12, flag::kCall).Jump("its_return_thunk").ReturnTo("handler", 0);
  walk.Jump("its_return_thunk").Return().Call("__SCT__handler").Jump("handler").Return();
  EXPECT_EQ(Stacks(), "main(entry(handler()handler()!!");
}

TEST_F(KernelCalls, InACpusTraceASleepIsBlockedAndNotRunning) {
  Syscall(Main()).Call("sleep");
  Record(SwitchRecord{.out = true, .cpu_wide = true}, 7, walk.time);
  Schedule(walk);
  Record(SwitchRecord{.cpu_wide = true}, 0, walk.time + 5);
  walk.Wait(100'000).Return().Call("finish");
  Record(SwitchRecord{.cpu_wide = true}, 7, walk.time + 5);
  walk.Return().Return().Return();
  EXPECT_EQ(Stacks(), "main(entry(sleep(__schedule(__switch_to()finish()))!!");
  EXPECT_EQ(seen.spent["__switch_to"][Activity::kBlocked], 100'010);
  EXPECT_EQ(tracker.coverage().spent[Activity::kRunning], 90);
}

TEST_F(KernelCalls, ACpuRunsOneThreadAtATimeEvenWhereTheSwitchHasNoName) {
  Syscall(Main()).Call("sleep");
  Walk other = Next(8);
  other.ip = stage.At("copy", 8);
  other.Jump("copy", 16).Wait(5000).Jump("copy", 8);
  walk.time = other.time;
  walk.Return();
  EXPECT_EQ(Stacks(), "main(entry(sleep()!!|?copy(!");
  EXPECT_LE(tracker.coverage().spent[Activity::kRunning], walk.time - 1000);
}

TEST_F(KernelCalls, ATasksTraceEndsAndBeginsInsideTheScheduler) {
  const std::uint64_t caller = Syscall(Main()).Call("sleep").ip;
  walk.Call("__schedule");
  Record(SwitchRecord{.out = true}, 7, walk.time);
  StopTracing();
  walk.Wait(100'000).Begin("wrmsr", 6).ReturnTo("pt_start", 9).ReturnTo("finish", 9);
  Record(SwitchRecord{}, 7, walk.time + 5);
  walk.Call("copy").Return().ReturnTo("__schedule", 0x40).ReturnTo(caller + 5);
  EXPECT_EQ(Stacks(),
            "main(entry(sleep(__schedule(pt_stop(wrmsr(!!"
            "?[callers not traced](?wrmsr()?pt_start()?finish(copy())))!!!");
  EXPECT_EQ(seen.spent["__schedule"][Activity::kBlocked], 100'035);  // Up to the record.
  EXPECT_EQ(tracker.coverage().doubts.cut, 0);
}

TEST_F(KernelCalls, BetweenTasksThatShareTheirEventsTheSwitchIsAtTheBranch) {
  Syscall(Main());
  Record(SwitchRecord{.out = true}, 7, walk.time);
  Schedule(walk).ip += 8;
  walk.ReturnTo("ret_from_fork", 0).Call("finish");  // Under the wrong thread's id.
  Record(SwitchRecord{}, 8, walk.time + 5);
  walk.tid = 8;
  walk.Return();
  EXPECT_EQ(Stacks(),
            "main(entry(__schedule(__switch_to(!!!!|?ret_from_fork(?__switch_to()finish()!");
}

TEST_F(KernelCalls, ATasksTraceBeginsBeforeTheRecordThatNamesIt) {
  Syscall(Main()).Call("__schedule");
  Record(SwitchRecord{.out = true}, 7, walk.time);
  StopTracing();
  walk.Wait(1000).Begin("wrmsr", 6).ReturnTo("pt_start", 9);  // Under the wrong thread's id.
  Record(SwitchRecord{}, 8, walk.time + 5);
  walk.tid = 8;
  walk.ReturnTo("finish", 9);
  EXPECT_EQ(Stacks(), "main(entry(__schedule(pt_stop(wrmsr(!!!!!|?finish(?pt_start(?wrmsr())!");
}

TEST_F(KernelCalls, ACgroupsTraceBeginsInTheTaskThatLeaves) {
  Record(SwitchRecord{.out = true, .cpu_wide = true}, 9, 900);
  walk.Begin("__schedule", 8).Jump("__schedule", 16).Call("__switch_to").ip += 8;
  walk.ReturnTo("ret_from_fork", 0).Call("finish");  // Under the wrong thread's id.
  Record(SwitchRecord{.cpu_wide = true}, 8, walk.time + 5);
  walk.tid = 8;
  walk.Return();
  EXPECT_EQ(Stacks(), "?ret_from_fork(?__switch_to()finish()!");
}

TEST_F(KernelCalls, TheInterruptOfTheTracerKeepsTheStack) {
  Main().Call("a").Take(stage.At("nmi"), kInterrupt, 0).Call("intel_pt_interrupt");
  StopTracing();
  walk.Begin("wrmsr", 6).ReturnTo("intel_pt_interrupt", 0x40).ReturnTo("nmi", 5);
  walk.Take(stage.At("a"), kIret).Call("b");
  EXPECT_THAT(Stacks(), HasSubstr("(?wrmsr())))b(!!!"));
  EXPECT_EQ(seen.stacks.size(), 1);
}

TEST_F(KernelCalls, TracingThatBeginsAgainElsewhereCutsTheStack) {
  Syscall(Main());
  StopTracing();
  walk.Begin("wrmsr", 6).ReturnTo("pt_start", 9);
  EXPECT_EQ(Stacks(), "main(entry(pt_stop(wrmsr(!!!!|?pt_start(?wrmsr()!");
  EXPECT_EQ(tracker.coverage().doubts.cut, 1);
}

TEST_F(KernelCalls, AFaultThatIsFixedUpAndAnIretThatOnlySerializes) {
  Syscall(Main()).Call("copy").Take(stage.At("irq"), kInterrupt, 0);
  walk.Take(stage.At("irq", 0x20), kIret).Call("handler").Return();
  walk.Take(stage.At("copy", 0x80), kIret).Call("sleep").Return().Return();
  EXPECT_EQ(Stacks(), "main(entry(copy(irq(handler())sleep())!!");
}

TEST_F(KernelCalls, AnIdleTaskRunsOnlyWhileItIsAwakeAndHasItsCpu) {
  Record(SwitchRecord{.cpu_wide = true}, 0, 900);
  walk.tid = 0;
  walk.Begin("do_idle", 8).Jump("do_idle", 16).Call("native_safe_halt").Wait(50'000);
  walk.Take(stage.At("irq"), kInterrupt, 0).Take(stage.At("native_safe_halt"), kIret).Return();
  Schedule(walk).Wait(70'000).Return().Return();
  Stacks();
  EXPECT_NEAR(static_cast<double>(tracker.coverage().idle), 50'000, 40);
  EXPECT_LT(tracker.coverage().spent.sum(), 100);
}

TEST_F(KernelCalls, TheLastBranchesBeforeAHaltMayHaveTheTimeOfItsEnd) {
  walk.tid = 0;
  walk.Begin("do_idle", 8).Jump("do_idle", 16).Call("finish").Wait(50'000).Tick(0);
  walk.Return().Call("native_safe_halt").Take(stage.At("irq"), kInterrupt, 0);
  Stacks();
  EXPECT_NEAR(static_cast<double>(tracker.coverage().idle), 50'000, 20);
  EXPECT_LT(tracker.coverage().spent.sum(), 100);
}

TEST_F(KernelCalls, AThreadRunsOnAfterTheRecordOfItsExitAndThenNeverSleeps) {
  Record(SwitchRecord{.cpu_wide = true}, 7, 900);
  Syscall(Main()).Call("do_exit");
  Record(ExitRecord{{.pid = 7, .tid = 7, .time = {walk.time}}}, 7, walk.time);
  walk.Call("do_task_dead");
  Record(SwitchRecord{.out = true, .cpu_wide = true}, 7, walk.time);
  Schedule(walk);
  EXPECT_EQ(seen.open, 0);
  states.EndAll({1'000'000});
  EXPECT_EQ(Stacks(), "main(entry(do_exit(do_task_dead(__schedule(__switch_to(!!!!!!");
  EXPECT_EQ(tracker.coverage().spent[Activity::kBlocked], 0);
}

TEST_F(KernelCalls, AThreadThatHadATurnWithoutTraceIsCut) {
  Syscall(Main());
  Record(SwitchRecord{.out = true, .cpu_wide = true}, 7, walk.time);
  Schedule(walk).ip += 4;
  Record(SwitchRecord{.cpu_wide = true}, 7, 2000);
  Record(SwitchRecord{.out = true, .cpu_wide = true}, 7, 3000);
  walk.Wait(5000).Jump("__switch_to", 8).Return();
  EXPECT_EQ(Stacks(), "main(entry(__schedule(__switch_to(!!!!|?__schedule(?__switch_to()!");
}

}  // namespace
}  // namespace auxreel::test
