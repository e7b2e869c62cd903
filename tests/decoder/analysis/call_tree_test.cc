#include "decoder/analysis/call_tree.h"

#include <random>

#include <gmock/gmock.h>

#include "tests/decoder/analysis/calls_fixture.h"

namespace auxreel::test {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;
namespace flag = branch_flag;

const std::vector<std::string> kFunctions{"main",
                                          "a",
                                          "b",
                                          "c",
                                          "a.cold",
                                          "handler",
                                          "__restore_rt",
                                          "_setjmp",
                                          "longjmp",
                                          "_Unwind_RaiseException",
                                          "_Unwind_Resume",
                                          "swapcontext",
                                          "jump_fcontext",
                                          "yield",
                                          "__x86_indirect_thunk_rax",
                                          "__x86_return_thunk",
                                          "_dl_runtime_resolve",
                                          "sys_entry",
                                          "sys_read",
                                          "sys_irq"};

class Calls : public CallsFixture {
 protected:
  Calls() : CallsFixture(kFunctions) {}
};

TEST_F(Calls, NestAndRecur) {
  Main().Call("a").Call("a").Call("a").Return().Return().Call("b").Return().Return();
  EXPECT_EQ(Stacks(), "main(a(a(a())b())!");
}

TEST_F(Calls, ATailCallNestsAndEndsWithItsCaller) {
  Main().Call("a").Jump("b").Jump("c").Return().Call("c").Return();
  EXPECT_EQ(Stacks(), "main(a(b(c()))c()!");
}

TEST_F(Calls, MutualTailRecursionDoesNotDeepen) {
  Main().Call("a");
  for (int i = 0; i < 500; ++i) walk.Jump("b").Jump("a");
  walk.Return().Call("c");
  EXPECT_THAT(Stacks(), ::testing::EndsWith("a(b())a()c(!!"));
  EXPECT_EQ(seen.deepest, 3);
  EXPECT_EQ(seen.calls["a"], 501);
  EXPECT_EQ(seen.calls["b"], 500);
}

TEST_F(Calls, AColdPartIsNoCall) {
  Main().Call("a").Jump("a.cold").Call("b").Return().Jump("a", 0x20).Call("c").Return().Return();
  EXPECT_EQ(Stacks(), "main(a(b()c())!");
}

TEST_F(Calls, ACallThatOnlyReadsItsAddressIsNoCall) {
  Main().Call("a").Take(walk.ip + 5, flag::kCall).Return();
  EXPECT_EQ(Stacks(), "main(a()!");
}

TEST_F(Calls, TheLazyBinderPassesTheCallOn) {
  Main().Call("_dl_runtime_resolve").Call("b").Return().Jump("a").Return();
  EXPECT_EQ(Stacks(), "main(b()a()!");
}

TEST_F(Calls, RetpolinesAndReturnThunksVanish) {
  const auto retpoline = [&](const std::string& target, std::uint64_t offset) {
    walk.Take(walk.ip + 12, flag::kCall).ReturnTo(target, offset);
  };
  Main().Call("__x86_indirect_thunk_rax");
  retpoline("a", 0);
  walk.Jump("__x86_indirect_thunk_rax");  // A switch statement.
  retpoline("a", 0x40);
  walk.Jump("__x86_indirect_thunk_rax");  // A tail call.
  retpoline("b", 0);
  walk.Jump("__x86_return_thunk").Take(walk.ip + 12, flag::kCall).Return().Call("c");
  EXPECT_EQ(Stacks(), "main(a(b())c(!!");
}

TEST_F(Calls, AnInlineRetpolineIsAJump) {
  Main().Call("a").Take(walk.ip + 12, flag::kCall).ReturnTo("b", 0).Return();
  EXPECT_EQ(Stacks(), "main(a(b())!");
}

TEST_F(Calls, LongjmpClosesCallsAndDepthDoesNotGrow) {
  Main().Call("_setjmp").Return();
  const std::uint64_t saved = walk.ip;
  for (int i = 0; i < 1000; ++i) walk.Call("a").Call("b").Call("c").Call("longjmp").Jump(saved);
  EXPECT_THAT(Stacks(), ::testing::EndsWith("a(b(c(longjmp())))a(b(c(longjmp())))!"));
  EXPECT_EQ(seen.deepest, 5);
}

TEST_F(Calls, LongjmpFindsTheCallOfARecursionThatSetIt) {
  Main().Call("a").Call("_setjmp").Return();
  const std::uint64_t saved = walk.ip;
  walk.Call("a").Jump("a", 5).Call("a").Jump("a", 0x20).Call("longjmp").Jump(saved).Call("b");
  EXPECT_EQ(Stacks(), "main(a(_setjmp()a(a(longjmp()))b(!!!");
}

TEST_F(Calls, AnExceptionPassesThroughEachCleanUpOfARecursion) {
  Main().Call("a").Call("a").Call("b").Call("_Unwind_RaiseException");
  for (int i = 0; i < 2; ++i) walk.Jump("a", 0x80).Call("c").Return().Call("_Unwind_Resume");
  walk.Jump("main", 0x80).Call("c");
  EXPECT_EQ(Stacks(),
            "main(a(a(b(_Unwind_RaiseException())c()_Unwind_Resume())c()_Unwind_Resume())c(!!");
}

TEST_F(Calls, DepthIsBoundedWhereOnlyTheOutermostOfARecursionCatches) {
  Main().Call("a");
  for (int i = 0; i < 1000; ++i)
    walk.Call("a").Call("a").Call("_Unwind_RaiseException").Jump("a", 0x80);
  Stacks();
  EXPECT_LE(seen.deepest, 21);
  EXPECT_EQ(seen.calls["a"], 2001);
  EXPECT_EQ(tracker.coverage().doubts.guesses, 1000);
}

TEST_F(Calls, AnExceptionLandsInCodeWithoutNames) {
  Main()
      .Call(Stage::kStripped + 0x100)
      .Call(Stage::kStripped + 0x500)
      .Call("_Unwind_RaiseException");
  walk.Jump(Stage::kStripped + 0x180).Call("a");
  EXPECT_EQ(Stacks(), "main(libx.so+0x100(libx.so+0x500(_Unwind_RaiseException())a(!!!");
}

TEST_F(Calls, ATraceThatStartsDeepRevealsTheCallers) {
  walk.Begin("c", 0x20).Jump("c", 0x30).ReturnTo("b", 0x20).Call("c").Return().ReturnTo("a", 0x20);
  walk.Call("longjmp").Jump("main", 0x20);
  EXPECT_EQ(Stacks(), "?main(?a(?b(?c()c())longjmp())!");
}

TEST_F(Calls, AnInterruptLeavesOneCallWithAnUntracedInterval) {
  Main().Call("a").Interrupt().Wait(500).Continue().Return();
  EXPECT_EQ(Stacks(), "main(a()!");
  EXPECT_EQ(seen.spent["a"][Activity::kUntraced], 510);
}

TEST_F(Calls, ASignalHandlerNestsInWhatItInterrupts) {
  Main().Call("a").Jump("a", 0x10).Interrupt();
  const std::uint64_t interrupted = walk.stopped;
  walk.Begin("handler").Call("b").Return().ReturnTo("__restore_rt", 0).Syscall();
  walk.Begin(interrupted).Call("c").Return().Return();
  EXPECT_EQ(Stacks(), "main(a(handler(b())c())!");
}

TEST_F(Calls, ASystemCallIsRestartedAfterAHandler) {
  Main().Call("a").Jump("a", 0x10).Syscall().Begin("handler").ReturnTo("__restore_rt", 0).Syscall();
  walk.Begin("a", 0x10).Syscall().Continue().Return();
  EXPECT_EQ(Stacks(), "main(a(handler())!");
}

TEST_F(Calls, TheKernelNestsInWhatEnteredIt) {
  constexpr unsigned kIrq = flag::kCall | flag::kAsync | flag::kInterrupt;
  Main().Call("a").Take(stage.At("sys_entry"), flag::kCall | flag::kSyscall, 2).Call("sys_read");
  walk.Take(stage.At("sys_irq"), kIrq, 0)
      .Take(stage.At("sys_read"), flag::kReturn | flag::kInterrupt);
  walk.Take(stage.At("a", 2), flag::kReturn | flag::kSyscall).Call("b");
  EXPECT_EQ(Stacks(), "main(a(sys_entry(sys_read(sys_irq()))b(!!!");
}

TEST_F(Calls, FibersHaveStacksOfTheirOwn) {
  const auto yield = [&] { return walk.Call("yield").Call("swapcontext").ip; };
  Main().Call("swapcontext").ReturnTo("a", 0);
  yield();
  walk.ReturnTo("b", 0);
  for (int i = 0; i < 100; ++i) {
    for (const char* next : {"a", "b"}) {
      yield();
      walk.ReturnTo("yield", 5).ReturnTo(next, 5).Jump(next, 0);
    }
  }
  walk.Call("swapcontext").ReturnTo("main", 0x15).Call("c");
  Stacks();
  ASSERT_EQ(seen.stacks.size(), 3);
  EXPECT_EQ(seen.stacks[0], "main(swapcontext(~)c(!!");
  EXPECT_EQ(seen.deepest, 3);
  EXPECT_EQ(seen.calls["a"] + seen.calls["b"], 2);
  EXPECT_EQ(seen.calls["yield"], 201);
}

TEST_F(Calls, FibersThatSwitchByAJump) {
  Main().Call("jump_fcontext").Jump("a").Call("jump_fcontext").Jump("main", 0x15);
  walk.Call("jump_fcontext").Jump("a", 5).Call("b");
  EXPECT_EQ(Stacks(), "main(jump_fcontext(~)jump_fcontext(~!!|a(jump_fcontext(~)b(!!");
}

TEST_F(Calls, AUprobeLeavesNoMark) {
  const auto trap = [&] { walk.Take(0, flag::kCall | flag::kInterrupt | flag::kTraceEnd, 1); };
  Main();
  for (const std::uint64_t start : {stage.At("a"), Stage::kStripped}) {
    walk.Call(start);
    trap();  // At its entry, stepped out of line.
    walk.Begin(Stage::kProbePage).Interrupt().Begin(start + 4).Call("b").Return();
    trap();  // At its return instruction.
    walk.Begin(Stage::kProbePage + 0x80).Return().Interrupt().Continue();
  }
  walk.Call("b");
  trap();  // The decoder gives the slot's instruction the address of the original.
  walk.Begin("b").Jump("b", 1).Interrupt().Continue().Return();
  walk.Call("a");
  trap();  // The kernel emulates a push, and then a tail call.
  walk.Begin("a", 1);
  trap();
  walk.Begin("c").Return();
  EXPECT_EQ(Stacks(), "main(a(b())libx.so+0x0(b())b()a(c())!");
}

TEST_F(Calls, AnAddressFilterShowsWholeCalls) {
  for (int i = 0; i < 2; ++i) {
    walk.Begin("a").Jump("a", 0x10).Take(0, flag::kCall | flag::kTraceEnd).Begin("a", 0x15);
    walk.Take(0, flag::kReturn | flag::kTraceEnd);
  }
  for (int i = 0; i < 2; ++i) walk.Begin("b").Jump("b", 0x10).Take(0, flag::kTraceEnd);
  EXPECT_EQ(Stacks(), "a()a()b(!b(!");
}

TEST_F(Calls, AnOverflowCutsTheOpenCallsShort) {
  Main()
      .Call("a")
      .Call("b")
      .Tick(0)
      .Lose(GapCause::kOverflow)
      .Begin("c", 0x20)
      .ReturnTo("main", 0x40);
  EXPECT_EQ(Stacks(), "main(a(b(!!!|?main(?c()!");
}

TEST_F(Calls, NoCallSpansTheHoleBetweenTheCpusOfASnapshot) {
  stage.session.pt = PtInfo{.snapshot = true};
  tracker.OnSession(stage.session);
  Main().Call("a").Syscall().Wait(9000).cpu = 1;
  walk.Continue().Jump("a", 0x30);
  EXPECT_EQ(Stacks(), "main(a(!!|?a(!");
  EXPECT_NEAR(static_cast<double>(tracker.coverage().lost), 9000, 20);
  EXPECT_EQ(tracker.coverage().cpus.at(1).first.ns, 10040);
}

TEST_F(Calls, AThreadThatRanOnACpuWhoseTraceWasLostIsCut) {
  Main().Call("a").Syscall();
  tracker.OnGap({.cause = GapCause::kAuxFull, .cpu = 1});
  tracker.OnSideband(Stage::Switch(2000, {.out = true}, 1));
  walk.Wait(2000).Continue().Return();
  EXPECT_EQ(Stacks(), "main(a(!!|?main(?a()!");
}

TEST_F(Calls, AThreadKeepsItsStackWhenItMigrates) {
  Main().Call("a").Interrupt();
  Walk other(stage, tracker);
  other.tid = 8;
  other.Begin("b").Jump("b", 4).Call("c");
  tracker.OnInterval({Stage::kPid, Activity::kWaiting, {1100}, {1400}});
  walk.Wait(500).cpu = 1;
  walk.Continue().Return();
  EXPECT_EQ(Stacks(), "main(a()!|b(c(!!");
  EXPECT_EQ(seen.spent["a"][Activity::kWaiting], 300);
  EXPECT_EQ(seen.spent["a"].sum(), 530);
}

TEST_F(Calls, ExecEndsTheStack) {
  Main().Call("a").Syscall();
  tracker.OnSideband({{CommRecord{Stage::kPid, Stage::kPid, "next", true}}});
  walk.Begin("b");
  EXPECT_EQ(Stacks(), "main(a(!!|b(!");
}

TEST_F(Calls, WithOnlyCallsAndReturnsATailCallShowsByWhereTheNextIs) {
  walk.Begin("main").Call("a").ip = stage.At("b", 0x10);
  walk.Call("c").Return().Return();
  EXPECT_EQ(Stacks(), "main(a(b(c()))!");
}

TEST_F(Calls, CallsBetweenTwoPacketsAreSpreadByInstructions) {
  walk.Begin("main").Tick(0, 100).Jump("main", 8).Call("a").Tick(0, 500).Call("b");
  walk.Tick(2000, 300).Call("c");
  Stacks();
  EXPECT_THAT(seen.entries,
              ElementsAre(Pair("main", 1000), Pair("a", 1400), Pair("b", 2400), Pair("c", 3000)));
}

TEST_F(Calls, ALongPauseIsNotSpreadOverTheCallsBeforeIt) {
  Main().Tick(0).Call("a").Return().Call("b").Syscall().Wait(1'000'000).Continue().Return();
  Stacks();
  EXPECT_LT(seen.spent["a"].sum(), 20);
  EXPECT_GT(seen.spent["b"][Activity::kUntraced], 999'900);
}

TEST_F(Calls, ARecursionPastTheLimitKeepsItsCount) {
  Main();
  for (std::size_t i = 0; i < ShadowStack::kMaxDepth + 10; ++i) walk.Call("a");
  Stacks();
  EXPECT_EQ(seen.calls["a"], ShadowStack::kMaxDepth + 10);
  EXPECT_EQ(seen.deepest, ShadowStack::kMaxDepth);
  EXPECT_EQ(tracker.coverage().doubts.cut, 1);
}

TEST_F(Calls, AChainOfTailCallsThatIsShortenedIsCounted) {
  Main().Call("a");
  for (const char* next : {"b", "c", "handler", "yield", "__restore_rt", "_setjmp", "main"})
    walk.Jump(next);
  Stacks();
  EXPECT_EQ(seen.deepest, 8);
  EXPECT_EQ(tracker.coverage().doubts.tail_calls, 1);
}

// The recorder checks that time never goes back and that calls are balanced.
TEST_F(Calls, AnyBranchesAtAnyTimesGiveBalancedCallsInOrder) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  constexpr auto kFlags = std::to_array<unsigned>(
      {0, 0, flag::kCall, flag::kCall, flag::kReturn, flag::kReturn, flag::kTraceBegin,
       flag::kTraceEnd, flag::kCall | flag::kTraceEnd, flag::kReturn | flag::kTraceEnd,
       flag::kCall | flag::kAsync | flag::kInterrupt, flag::kReturn | flag::kSyscall});
  for (int i = 0; i < 50'000; ++i) {
    const std::array places{stage.At(kFunctions[random() % kFunctions.size()]), Stage::kStripped,
                            Stage::kProbePage, std::uint64_t{0}};
    const std::uint64_t to = places[random() % 4 == 0 ? random() % 4 : 0] + random() % 3 * 5;
    walk.time -= random() % 12;
    walk.Take(to, kFlags[random() % kFlags.size()], random() % 4 == 0 ? 0 : 5);
  }
  Stacks();
  EXPECT_GT(seen.entries.size(), 5000);
}

TEST(CallTree, ACallerThatShowsLateGoesAboveAll) {
  Stage stage({});
  Routines routines(stage.tasks);
  const Routine& f = routines.Label("f");
  CallTree tree;
  const CallTree::NodeId inner = tree.Child(CallTree::kRoot, f);
  tree[inner].self[Activity::kRunning] = 3;
  const CallTree::NodeId outer = tree.AddCaller(f);
  EXPECT_EQ(tree.Find(CallTree::kRoot, f), outer);
  EXPECT_EQ(tree.Child(outer, f), inner);
  EXPECT_THAT(tree.TopDown(), ElementsAre(outer, inner));
  EXPECT_EQ(tree.Totals()[outer].sum(), 3);

  CallTree::NodeId deep = inner;
  for (std::size_t i = 0; i < 3 * CallTree::kMaxDepth; ++i)
    ++tree[deep = tree.Child(deep, f)].count;
  EXPECT_TRUE(tree.hit_limit());
  EXPECT_EQ(tree[deep].count, 2 * CallTree::kMaxDepth + 2);
}

}  // namespace
}  // namespace auxreel::test
