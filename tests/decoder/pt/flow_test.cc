#include <gmock/gmock.h>

#include "tests/traces/decode.h"

namespace auxreel::test {
namespace {

using testing::ElementsAre;

Recording::Options Cpu(const std::string& family_and_model) {
  return {.cpu_id = "GenuineIntel," + family_and_model + ",0"};
}

TEST(Flow, CompressedReturnGoesBackToTheCaller) {
  Program code(0x1000);
  code.Call("f").Label("after").Syscall().Label("f").Ret();
  const auto trace = Trace().Psb().Enable(0x1000).Tnt("T").Disable();

  EXPECT_THAT(Decode(code, trace, "b"),
              ElementsAre(Begin(0x1000), Call(0x1000, code["f"]), Return(code["f"], code["after"]),
                          End(code["after"])));
}

TEST(Flow, CallToTheNextInstructionIsNotReturnedTo) {
  Program code(0x1000);
  code.Call("f").Label("after").Syscall().Label("f").Call("next").Label("next").Ret();
  const auto trace = Trace().Psb().Enable(0x1000).Tnt("T").Disable();

  EXPECT_THAT(Decode(code, trace, "r"),
              ElementsAre(Begin(0x1000), Return(code["next"], code["after"])));
}

TEST(Flow, DeferredTipLeavesTheLaterOutcomesValid) {
  Program code(0x1000);
  code.JumpIf("end")
      .Label("jump")
      .JumpIndirect()
      .Label("on")
      .JumpIf("end")
      .Nop()
      .Label("end")
      .Syscall();
  const auto trace = Trace().Psb().Enable(0x1000).Tnt("NT").Tip(code["on"]).Disable();

  EXPECT_THAT(Decode(code, trace, "be"),
              ElementsAre(Begin(0x1000), Jump(code["jump"], code["on"]),
                          Jump(code["on"], code["end"]), End(code["end"])));
}

TEST(Flow, PsbForgetsTheCallsOnTheWayToIt) {
  Program code(0x1000);
  code.Call("f").Label("after").Syscall().Label("f").Nop().Label("ret").Ret();
  const auto trace = Trace().Psb().Enable(0x1000).Psb(code["ret"]).Tnt("T");

  EXPECT_THAT(Decode(code, trace, "be"),
              ElementsAre(Begin(0x1000), Call(0x1000, code["f"]), At("bad-trace", code["ret"])));
}

TEST(Flow, InterruptedInstructionDoesNotRun) {
  Program code(0x1000);
  code.Nop().Label("hit").Nop().Label("end").Syscall().Label("handler").Iret();
  const auto trace =
      Trace().Psb(0x1000).Fup(code["hit"]).Tip(code["handler"]).Tip(code["hit"]).Disable();

  EXPECT_THAT(Decode(code, trace, "bi1i"),
              ElementsAre(At("instructions", 0x1000), At("interrupt", code["hit"], code["handler"]),
                          At("instructions", code["handler"]), Return(code["handler"], code["hit"]),
                          At("instructions", code["hit"]), At("instructions", code["end"]),
                          End(code["end"])));
}

TEST(Flow, OverflowDropsTheReturnStack) {
  Program code(0x1000);
  code.Call("a")
      .Label("after")
      .Syscall()
      .Label("a")
      .JumpIf("c")
      .Label("lost")
      .Nop()
      .Label("c")
      .Ret();
  const auto trace = Trace().Psb(0x1000).Tnt("N").Overflow().Fup(code["c"]).Tnt("T");

  EXPECT_THAT(Decode(code, trace, "be"),
              ElementsAre(Call(0x1000, code["a"]), At("overflow", code["lost"]), Begin(code["c"]),
                          At("bad-trace", code["c"])));
  EXPECT_THAT(Decode(code, trace, "e-o"), ElementsAre(At("bad-trace", code["c"])));
}

TEST(Flow, MissingCodeResumesAtTheNextWholeAddress) {
  Program code(0x1000);
  code.Label("call").CallIndirect().Label("after").Syscall();
  const auto trace = Trace()
                         .Psb(0x1000)
                         .Tip(0x9000)
                         .Tnt("TNT")
                         .Tip(0x9010)
                         .ForgetIp()
                         .Tip(code["after"])
                         .Disable();

  EXPECT_THAT(Decode(code, trace, "be"), ElementsAre(Call(0x1000, 0x9000), At("no-code", 0x9000),
                                                     Begin(code["after"]), End(code["after"])));
}

TEST(Flow, ResumingEarlyTakesACompressedAddressThatHasCode) {
  Program code(0x1000);
  code.CallIndirect().Label("after").Syscall();
  Recording recording;
  recording.Map(code).AddTrace(
      Trace().Psb(0x1000).Tip(0x9000).Tnt("T").Tip(0x9010).Tip(code["after"]).Disable());

  EXPECT_THAT(Brief(Decode(recording, "be")),
              ElementsAre(Call(0x1000, 0x9000), At("no-code", 0x9000)));
  EXPECT_THAT(Brief(Decode(recording, "be", {.resume_early = true})),
              ElementsAre(Call(0x1000, 0x9000), At("no-code", 0x9000), Begin(code["after"]),
                          End(code["after"])));
}

TEST(Flow, MoveToCr3EndsABareTraceAndNoOther) {
  Program code(0x1000);
  code.Raw({0x0f, 0x22, 0xd8}).Label("sysret").Sysret();
  Recording recording;
  recording.Map(code).AddTrace(Trace().Psb(0x1000).Disable());

  EXPECT_THAT(Brief(Decode(recording, "be")), ElementsAre(End(code["sysret"])));
  EXPECT_THAT(Brief(Decode(recording, "be", {.bare = true})), ElementsAre(End(0x1000)));
}

TEST(Flow, EndlessDirectLoopEndsAsAGap) {
  Program code(0x1000);
  code.Label("a").Jump("b").Label("b").Jump("a").Label("end").Syscall();
  const auto trace = Trace().Psb(0x1000).Tnt("T").Tip(code["end"]).Disable();

  EXPECT_THAT(Decode(code, trace, "ce"),
              ElementsAre(testing::StartsWith("bad-trace"), End(code["end"])));
}

TEST(Flow, ModeDecidesHowLongInstructionsAre) {
  Program code(0x1000);
  code.Raw({0xb8, 0, 0}).Label("in16").Raw({0xcd, 0x80}).Label("in32").Raw({0xcd, 0x80});
  code.Label("dec").Raw({0x48}).Label("ret32").Ret();

  EXPECT_THAT(Decode(code, Trace().Psb().Mode(16).Enable(0x1000).Disable(), "c"),
              ElementsAre(End(code["in16"])));
  EXPECT_THAT(Decode(code, Trace().Psb().Mode(32).Enable(0x1000).Disable(), "c"),
              ElementsAre(End(code["in32"])));
  // 0x48 is an instruction in 32-bit code and a prefix in 64-bit code. The mode starts at the TIP.
  const auto both = Trace().Psb().Mode(32).Enable(code["dec"]).Mode(64).Tip(code["dec"]).Disable();
  EXPECT_THAT(
      Decode(code, both, "b"),
      ElementsAre(Begin(code["dec"]), Return(code["ret32"], code["dec"]), End(code["dec"])));
}

TEST(Flow, EmulatedPtwriteTakesItsValueFromTheNext64Outcomes) {
  Program code(0x1000);
  code.Raw(
      {0xeb, 16, 0x0f, 0x0b, 'p', 'e', 'r', 'f', ',', 'p', 't', 'w', 'r', 'i', 't', 'e', ' ', ' '});
  code.Label("bits");
  for (int i = 0; i < 64; ++i) code.Raw({0x72, 0x00});
  code.Syscall();
  const auto trace = Trace().Psb(0x1000).Tnt("T" + std::string(60, 'N') + "TNT").Disable();

  const auto events = Decode(Recording().Map(code).AddTrace(trace), "we");
  ASSERT_THAT(Brief(events), ElementsAre(At("ptwrite", code["bits"])));
  EXPECT_EQ(Load<std::uint64_t>(events[0].raw.data() + 4), 0x8000'0000'0000'0005);
  EXPECT_THAT(Decode(code, Trace().Psb(0x1000).Tnt("TN").Overflow(), "we-o"),
              ElementsAre(At("bad-trace", code["bits"])));
}

TEST(Errata, Skl014TraceEndsAtTheCallThatLeavesTheFilter) {
  Program code(0x1000);
  code.Jump("call").Label("call").Call("outside").Syscall().Label("outside").Ret();
  const auto trace = Trace().Psb(0x1000).Disable();

  EXPECT_THAT(Decode(code, trace, "be", {.filter = "filter 0x1000/0xc"}),
              ElementsAre(Jump(0x1000, code["call"]), End(code["call"], code["outside"])));
}

TEST(Errata, Bdm70FupInPsbBeforeTracingBegins) {
  Program code(0x1000);
  code.Syscall().Label("next").Syscall();
  const auto trace =
      Trace().Psb().Enable(0x1000).Disable().Psb(code["next"]).Enable(code["next"]).Disable();

  EXPECT_THAT(Decode(code, trace, "be"),
              ElementsAre(Begin(0x1000), End(0x1000), Begin(code["next"]), End(code["next"])));
}

TEST(Errata, Bdm64WrongBranchBeforeAnAbort) {
  Program code(0x1000);
  code.JumpIf("true").CallIndirect().Label("true").Nop().Label("fallback").Syscall();
  auto trace =
      Trace().Psb(0x1000).Tnt("N").Transaction(false, true).Fup(code["true"]).Tip(code["fallback"]);

  EXPECT_THAT(Decode(code, trace, "be", Cpu("6,61")),
              ElementsAre(At("abort", code["true"], code["fallback"])));
  EXPECT_THAT(Decode(code, trace, "e", Cpu("6,85")), ElementsAre(testing::StartsWith("bad-trace")));
}

TEST(Errata, Skd007OverflowCutsACyc) {
  Program code(0x1000);
  code.Nop().Label("on").Syscall();
  const auto trace = Trace().Psb(0x1000).Raw({0xf7}).Overflow().Fup(code["on"]).Disable();

  EXPECT_THAT(Decode(code, trace, "be", Cpu("6,94")),
              ElementsAre(At("overflow", 0x1000), Begin(code["on"]), End(code["on"])));
}

TEST(Errata, AfterAnOverflowTheFupMayBeMissingOrStray) {
  Program code(0x1000);
  code.Nop().Label("on").Syscall();
  const auto expected = ElementsAre(At("overflow", 0x1000), Begin(code["on"]), End(code["on"]));
  const auto overflow = [] { return Trace().Psb(0x1000).Overflow(); };

  EXPECT_THAT(Decode(code, overflow().Tnt("T").Tip(code["on"]).Disable(), "be"),
              expected);  // SKD010
  EXPECT_THAT(Decode(code, overflow().Disable().Enable(code["on"]).Disable(), "be"),
              expected);  // APL11
  EXPECT_THAT(Decode(code, overflow().Fup(0x1000).Enable(code["on"]).Disable(), "be", Cpu("6,92")),
              expected);  // APL12
}

TEST(Errata, Skd022VmEntryRunsDespiteItsFup) {
  Program code(0x1000);
  code.Raw({0x0f, 0x01, 0xc2});
  const auto trace = Trace().Psb(0x1000).Fup(0x1000).Disable();

  EXPECT_THAT(Decode(code, trace, "i1i", Cpu("6,94")), ElementsAre(At("instructions", 0x1000)));
  EXPECT_THAT(Decode(code, trace, "i1i", Cpu("6,61")), ElementsAre());
}

TEST(Errata, Skz84JunkTmaIsAByteLonger) {
  Program code(0x1000);
  code.Syscall();
  const auto trace = Trace().Psb(0x1000).Raw({0x02, 0x73, 1, 1, 1, 1, 0, 0xff}).Disable();

  EXPECT_THAT(Decode(code, trace, "be", Cpu("6,85")), ElementsAre(End(0x1000)));
}

}  // namespace
}  // namespace auxreel::test
