// The stacks of goroutines, from made-up branches.

#include "decoder/analysis/views/trigger_window.h"
#include "tests/decoder/analysis/calls_fixture.h"

namespace auxreel::test {
namespace {

class Goroutines : public CallsFixture {
 protected:
  Goroutines()
      : CallsFixture({"left", "right", "recv", "work", "gopark", "runtime.rt0_go", "runtime.mcall",
                      "runtime.park_m", "runtime.schedule", "runtime.stoplockedm", "runtime.gogo",
                      "runtime.goexit", "runtime.morestack", "newstack", "runtime.recovery",
                      "runtime.sigtramp", "runtime.sigreturn", "asyncPreempt"}) {
    walk.Begin("runtime.rt0_go").Jump("runtime.rt0_go", 0x10).Call("runtime.schedule");
  }

  // Each call is made from the start of its caller, unless it has jumped, and so returns to 5.
  static Walk& Park(Walk& on) {
    return on.Call("gopark").Call("runtime.mcall").Call("runtime.park_m").Call("runtime.schedule");
  }
  static Walk& Start(Walk& on, const char* function) {
    return on.Call("runtime.gogo").Jump(function);
  }
  static Walk& Resume(Walk& on) { return on.Call("runtime.gogo").Jump("gopark", 5); }

  void ParkBothInRecv() {
    Park(Start(walk, "left").Call("recv"));
    Park(Start(walk, "right").Call("recv"));
  }

  // The stack that begins so, without the calls by which it parks.
  std::string StackOf(const std::string& start) {
    Stacks();
    for (std::string stack : seen.stacks) {
      if (!stack.starts_with(start)) continue;
      constexpr std::string_view kParking = "gopark(runtime.mcall(~))";
      for (auto at = stack.find(kParking); at != std::string::npos; at = stack.find(kParking)) {
        stack.replace(at, kParking.size(), "~");
      }
      return stack;
    }
    return "";
  }

  [[nodiscard]] std::uint64_t Guesses() const { return tracker.coverage().doubts.goroutines; }
};

TEST_F(Goroutines, AreToldApartByWhereTheyReturnTo) {
  ParkBothInRecv();
  Resume(walk).ReturnTo("recv", 5).ReturnTo("right", 5).Call("work").Return();
  walk.ReturnTo("runtime.goexit", 1);

  EXPECT_EQ(StackOf("right"), "right(recv(~)work())");
  EXPECT_EQ(StackOf("left"), "left(recv(gopark(runtime.mcall(~!!!!");
  EXPECT_EQ(Guesses(), 0);
}

TEST_F(Goroutines, ATurnThatShowsNoCallerIsSettledByTheNext) {
  ParkBothInRecv();
  Park(Resume(walk).ReturnTo("recv", 5).Call("work").Return());
  Resume(walk).ReturnTo("recv", 15).ReturnTo("right", 5).ReturnTo("runtime.goexit", 1);

  EXPECT_EQ(StackOf("right"), "right(recv(~work()~))");
  EXPECT_EQ(Guesses(), 0);
}

TEST_F(Goroutines, GoOnInAnotherThreadAndHaveWaitedMeanwhile) {
  Park(Start(walk, "left").Call("recv"));
  Walk other(stage, tracker);
  other.tid = 8;
  other.cpu = 1;
  other.time = walk.time + 1'000'000;
  Resume(other.Begin("runtime.schedule")).ReturnTo("recv", 5).ReturnTo("left", 5);
  other.ReturnTo("runtime.goexit", 1);

  EXPECT_EQ(StackOf("left"), "left(recv(~))");
  EXPECT_NEAR(static_cast<double>(seen.spent["runtime.mcall"][Activity::kBlocked]), 1e6, 100);
}

TEST_F(Goroutines, ThoseThatAreAlikeAreAGuessTheLastOneToo) {
  for (int i = 0; i < 2; ++i) Park(Start(walk, "left").Call("recv"));
  for (int i = 0; i < 2; ++i) {
    Resume(walk).ReturnTo("recv", 5).ReturnTo("left", 5).ReturnTo("runtime.goexit", 1);
  }
  Stacks();
  EXPECT_EQ(Guesses(), 2);
}

TEST_F(Goroutines, ALockedThreadTakesItsOwn) {
  for (int i = 0; i < 2; ++i) Park(Start(walk, "left").Call("recv"));
  Resume(walk.Call("runtime.stoplockedm").Return()).ReturnTo("recv", 5).Call("work").Return();
  Stacks();
  EXPECT_EQ(Guesses(), 0);
  EXPECT_EQ(seen.calls["work"], 1);
}

TEST_F(Goroutines, AGapCutsThoseThatAreParkedAndMakesLaterOnesUnsure) {
  ParkBothInRecv();
  walk.Lose(GapCause::kOverflow).Begin("runtime.schedule");
  Park(Resume(walk).ReturnTo("recv", 5).ReturnTo("left", 5).Call("recv"));
  Resume(walk).ReturnTo("recv", 5).ReturnTo("left", 10);

  EXPECT_EQ(StackOf("left"), "left(recv(gopark(runtime.mcall(~!!!!");
  EXPECT_EQ(StackOf("?left"), "?left(?recv(?gopark())recv(~)!");
  EXPECT_EQ(Guesses(), 1);
}

// Another CPU may have run `left` and parked a second goroutine in the same calls.
TEST_F(Goroutines, AreAGuessIfSomeCpusAreNotTraced) {
  for (const std::uint32_t cpus : {1U, 2U}) {
    Session session{.pt = PtInfo{.pmu_type = 8}, .cpus_online = cpus};
    EventInfo trace{.instances = {{.id = 1, .cpu = 0}}};
    trace.attr.type = session.pt->pmu_type;
    session.events.Add(trace);
    tracker.OnSession(session);
    walk.Lose(GapCause::kOverflow).Begin("runtime.rt0_go").Call("runtime.schedule");
    Park(Start(walk, "left").Call("recv"));
    Resume(walk).ReturnTo("recv", 5).ReturnTo("left", 5).ReturnTo("runtime.goexit", 1);
  }
  Stacks();
  EXPECT_EQ(Guesses(), 1);
}

TEST_F(Goroutines, AreAGuessOnceOneHasResumedThatNeverParked) {
  Park(Start(walk, "left").Call("recv"));
  Resume(walk).ReturnTo("recv", 5).ReturnTo("right", 5).ReturnTo("runtime.goexit", 1);
  Resume(walk).ReturnTo("recv", 5).ReturnTo("left", 5);
  Stacks();
  EXPECT_EQ(Guesses(), 1);
}

TEST_F(Goroutines, WereAGuessAlsoBeforeOneResumedThatNeverParked) {
  Park(Start(walk, "left").Call("recv"));
  Resume(walk).ReturnTo("recv", 5).ReturnTo("left", 5).ReturnTo("runtime.goexit", 1);
  Resume(walk).ReturnTo("recv", 5).ReturnTo("right", 5).ReturnTo("runtime.goexit", 1);
  Stacks();
  EXPECT_EQ(Guesses(), 1);
}

TEST_F(Goroutines, AStackGrowsInsideItsCall) {
  Start(walk, "left").Call("work").Call("runtime.morestack").Call("newstack");
  walk.Call("runtime.gogo").Jump("work", 5).Jump("work").ReturnTo("left", 5);

  EXPECT_EQ(StackOf("left"), "left(work(runtime.morestack(newstack(runtime.gogo())))!");
}

TEST_F(Goroutines, OneThatASignalPreemptedComesBackWhereItWas) {
  for (const char* function : {"left", "right"}) {
    Start(walk, function).Call("work").Jump("work", 0x40).Interrupt();
    walk.Begin("runtime.sigtramp").ReturnTo("runtime.sigreturn", 0).Syscall();
    Park(walk.Begin("asyncPreempt"));
  }
  Resume(walk).ReturnTo("asyncPreempt", 5).ReturnTo("work", 0x40).ReturnTo("right", 5);

  EXPECT_EQ(StackOf("right"), "right(work(runtime.sigtramp()asyncPreempt(~))!");
  EXPECT_EQ(Guesses(), 0);
}

TEST_F(Goroutines, ARecoveryLandsInACallFromAnEarlierTurn) {
  Park(Start(walk, "left").Call("recv"));
  Resume(walk).ReturnTo("recv", 5).Call("runtime.mcall").Call("runtime.recovery");
  walk.Call("runtime.gogo").Jump("left", 0x80).Call("work").Return();

  EXPECT_EQ(StackOf("left"), "left(recv(~runtime.mcall(runtime.recovery(runtime.gogo())))work()!");
}

TEST_F(Goroutines, ThoseThatNeverShowTheirCallersAreKeptWithinBounds) {
  ParkBothInRecv();
  for (int turn = 0; turn < 1000; ++turn) {
    Park(Resume(walk).ReturnTo("recv", 5).Call("work").Return().Jump("recv"));
  }
  EXPECT_GE(seen.calls["work"], 1000 - ParkedGoroutines::kMaxUnidentified - 1);
  Stacks();
  EXPECT_EQ(seen.calls["work"], 1000);
  EXPECT_GT(Guesses(), 900);
}

TEST_F(Goroutines, ASnapshotIsExplainedByTheGoroutineThatFired) {
  const LossLedger ledger;
  Analysis analysis(stage.tasks, stage.symbols, ledger);
  auto& window = analysis.Add<TriggerWindow>(Trigger{.function = "left",
                                                     .pid = Stage::kPid,
                                                     .tid = 8,
                                                     .start = {1000},
                                                     .time = {1'000'100},
                                                     .goroutine = 0xc000001000});
  Walk first(stage, analysis);
  Park(Start(first.Begin("runtime.schedule"), "left").Call("recv"));
  Walk second(stage, analysis);
  second.tid = 8;
  second.cpu = 1;
  Park(Start(second.Begin("runtime.schedule"), "right").Call("work").Wait(900'000).Return());
  second.time = 1'000'000;
  Resume(second).ReturnTo("recv", 5).ReturnTo("left", 5).ReturnTo("runtime.goexit", 1);
  ASSERT_TRUE(analysis.Finish(ledger));

  const Explanation explanation = window.Explain();
  EXPECT_GT(explanation.slowest.Split()[Activity::kBlocked], 990'000);
  EXPECT_LT(explanation.slowest.Split()[Activity::kRunning], 1000);
  EXPECT_EQ(explanation.slow_paths.at(0).path.at(0)->name, "recv");
  EXPECT_TRUE(explanation.slowest.guessed);  // The snapshot lacks the program's start.
}

}  // namespace
}  // namespace auxreel::test
