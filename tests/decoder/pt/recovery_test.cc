// Around a fault, nothing is reported that did not run, and nothing is passed over in silence.
#include <gmock/gmock.h>

#include "tests/traces/decode.h"

namespace auxreel::test {
namespace {

using testing::ElementsAre;

constexpr std::uint64_t kMissing = 0x900000;

std::string Ran(std::uint64_t ip) { return At("instructions", ip); }

class Recovery : public testing::Test {
 protected:
  Recovery() {
    code_.CallIndirect().Label("hit").Nop().Label("ptw").Ptwrite().Label("jump").JumpIndirect();
    code_.Label("end").Syscall();
  }

  // The trace has left the code that we have, and the next address is sent whole.
  static Trace Astray() { return Trace().Psb(0x1000).Tip(kMissing).Tnt("TT").ForgetIp(); }

  Program code_{0x1000};
};

TEST_F(Recovery, AnInterruptThatEndsTheTraceRunsNothing) {
  EXPECT_THAT(Decode(code_, Astray().Fup(code_["hit"]).Disable(), "i1ibe"),
              ElementsAre(Ran(0x1000), Call(0x1000, kMissing), At("no-code", kMissing),
                          Begin(code_["hit"]), End(code_["hit"])));
}

TEST_F(Recovery, AnInterruptsTipIsNotTakenForABranch) {
  Trace trace;
  trace.Psb(0x1000).Tip(kMissing).Tnt("T").Mode(64).Tip(kMissing + 9).ForgetIp();
  trace.Fup(code_["hit"]).Tip(code_["end"]).Disable();

  EXPECT_THAT(Decode(code_, trace, "i1i"), ElementsAre(Ran(0x1000), Ran(code_["end"])));
}

TEST_F(Recovery, AFupThatOnlyGivesAPlaceIsNoInterrupt) {
  const auto expected =
      ElementsAre(Ran(0x1000), Ran(code_["ptw"]), Ran(code_["jump"]), Ran(code_["end"]));
  for (Trace trace : {Astray().Ptw(1, true), Astray().Transaction(true)}) {
    EXPECT_THAT(Decode(code_, trace.Fup(code_["ptw"]).Tip(code_["end"]).Disable(), "i1i"),
                expected);
  }
}

TEST_F(Recovery, AReturnAfterMissingCodeDoesNotGoToAnOlderCaller) {
  Program code(0x1000);
  code.CallIndirect().Syscall().Label("callback").Ret();
  const Trace trace = Astray().Tip(code["callback"]).Tnt("T").Disable();

  EXPECT_THAT(Decode(code, trace, "i1ie"),
              ElementsAre(Ran(0x1000), At("no-code", kMissing), At("no-code", code["callback"])));
}

TEST_F(Recovery, BytesAfterABadOneAreNotTakenForPackets) {
  Trace trace;
  trace.Psb(code_["jump"]).Raw({0x05}).Tip(code_["hit"]).Tip(code_["hit"]);
  trace.Psb(code_["end"]).Disable();

  Decoding decoding("i1ie");
  EXPECT_THAT(Brief(decoding.Feed(Recording().Map(code_).AddTrace(trace).ToBatch()).Finish()),
              ElementsAre(At("bad-trace", code_["jump"]), Ran(code_["end"])));
  EXPECT_EQ(decoding.summary().undecoded_trace_bytes, 6U);
}

TEST_F(Recovery, NothingRunsWhileTracingIsOff) {
  const auto off = [&] { return Trace().Psb(code_["end"]).Disable(); };
  for (const Trace& trace : {off().Tnt("T"), off().Disable(), off().Tip(code_["hit"])}) {
    EXPECT_THAT(Decode(code_, trace, "i1ie"),
                ElementsAre(Ran(code_["end"]), At("bad-trace", code_["end"])));
  }
}

TEST_F(Recovery, ATraceThatEndsWithoutItsTipPgdHasAGap) {
  const auto on = [&] { return Trace().Psb(code_["jump"]).Tip(code_["hit"]); };
  for (Trace trace : {on(), on().Psb()}) {
    EXPECT_THAT(Decode(code_, trace.Enable(code_["end"]).Disable(), "i1ie"),
                ElementsAre(Ran(code_["jump"]), At("bad-trace", code_["hit"]), Ran(code_["end"])));
  }
}

TEST_F(Recovery, ATipWithoutAnAddressDoesNotRepeatItsBranch) {
  const Trace trace = Trace().Psb(code_["jump"]).Tip(std::nullopt).Tip(code_["end"]).Disable();

  EXPECT_THAT(Decode(code_, trace, "i1ie"),
              ElementsAre(At("bad-trace", code_["jump"]), Ran(code_["end"])));
}

TEST_F(Recovery, AVirtualMachineDoesNotRunTheHostsCode) {
  Program code(0x1000);
  code.Raw({0x0f, 0x01, 0xc3}).Label("same_address").JumpIndirect().Label("exit").Syscall();
  const auto pip = [](Trace& trace, std::uint8_t non_root) -> Trace& {
    return trace.Raw({0x02, 0x43, non_root, 1, 0, 0, 0, 0}).ForgetIp();
  };
  Trace trace;
  pip(trace.Psb(0x1000), 1).Tip(code["same_address"]).Tip(code["same_address"]);
  pip(trace.Fup(code["same_address"]), 0).Tip(code["exit"]).Disable();

  EXPECT_THAT(Decode(code, trace, "i1ie"),
              ElementsAre(Ran(0x1000), At("no-code", code["same_address"]), Ran(code["exit"])));
}

}  // namespace
}  // namespace auxreel::test
