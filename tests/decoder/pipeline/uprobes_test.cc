// The packets are those of a process under uprobes, with only user space traced: each trap is a FUP
// and a TIP.PGD, and the kernel comes back with a TIP.PGE.
#include <sys/mman.h>

#include <gmock/gmock.h>

#include "tests/traces/decode.h"

namespace auxreel::test {
namespace {

using testing::ElementsAre;

constexpr std::uint64_t kStart = Recording::kStart;
constexpr std::int32_t kPid = Recording::kPid;
constexpr std::uint64_t kPage = 0x7fff'ffff'e000;
constexpr std::uint64_t kSlot = kPage + 128;

class Uprobes : public testing::Test {
 protected:
  Uprobes() {
    code_.Call("f").Label("after").Syscall().Label("f").Raw({0x48, 0x01, 0xd8}).Label("ret").Ret();
    recording_.Map(code_).Add(MmapRecord{.pid = kPid,
                                         .tid = kPid,
                                         .start = kPage,
                                         .size = 4096,
                                         .prot = PROT_EXEC,
                                         .path = "[uprobes]"});
    recording_.Add(CommRecord{kPid, kPid + 1, "second"}).Add(SwitchRecord{}, kStart - 10);
  }

  std::vector<std::string> Decoded(const Trace& trace) {
    return Brief(Decode(recording_.AddTrace(trace), "be"));
  }

  Program code_{0x1000};
  Recording recording_{{.switches = SwitchSource::kPerTask}};
};

TEST_F(Uprobes, AProbedInstructionIsFollowedThroughItsSlot) {
  Trace trace;
  trace.Psb(0x1000, kStart).Fup(code_["f"]).Disable().Enable(kSlot).Fup(kSlot + 3).Disable();
  trace.Enable(code_["ret"]).Fup(code_["ret"]).Disable();
  trace.Enable(kSlot + 128).Tnt("T").Fup(code_["after"]).Disable();

  EXPECT_THAT(
      Decoded(trace),
      ElementsAre(Call(0x1000, code_["f"]), End(code_["f"]), Begin(code_["f"]), End(code_["ret"]),
                  Begin(code_["ret"]), End(code_["ret"]), Begin(code_["ret"]),
                  Return(code_["ret"], code_["after"]), End(code_["after"])));
}

TEST_F(Uprobes, AReturnProbeTrapsInItsTrampoline) {
  Trace trace;
  trace.Psb(code_["ret"], kStart).Tip(kPage).Fup(kPage).Disable().Enable(code_["after"]).Disable();

  EXPECT_THAT(Decoded(trace), ElementsAre(Return(code_["ret"], kPage), End(kPage),
                                          Begin(code_["after"]), End(code_["after"])));
}

TEST_F(Uprobes, AReturnProbeMakesASystemCallInItsTrampoline) {
  Trace trace;
  trace.Psb(code_["ret"], kStart).Tip(kPage).Disable();
  trace.Enable(kPage + 13).Tip(code_["after"]).Disable();

  EXPECT_THAT(Decoded(trace),
              ElementsAre(Return(code_["ret"], kPage), End(kPage + 11), Begin(kPage + 13),
                          Return(kPage + 16, code_["after"]), End(code_["after"])));
}

TEST_F(Uprobes, AThreadThatWasOnlyPreemptedKeepsItsPlace) {
  recording_.Add(SwitchRecord{}, kStart + 900);
  Trace trace;
  trace.Psb(code_["ret"], kStart).Fup(code_["ret"]).Disable();
  trace.Tsc(kStart + 1000).Enable(kSlot).Tip(code_["after"]).Disable();

  EXPECT_THAT(Decoded(trace),
              ElementsAre(End(code_["ret"]), Begin(code_["ret"]),
                          Return(code_["ret"], code_["after"]), End(code_["after"])));
}

TEST_F(Uprobes, AnotherThreadsSlotIsNotTakenForThisOnesPlace) {
  recording_.Add(SwitchRecord{}, kStart + 900, kPid + 1);
  Trace trace;
  trace.Psb(0x1000, kStart).Fup(0x1000).Disable();
  trace.Tsc(kStart + 1000).Enable(kSlot).Fup(kSlot + 3).Disable();

  EXPECT_THAT(Decoded(trace), ElementsAre(End(0x1000), Begin(kSlot), End(kSlot + 3)));
}

TEST_F(Uprobes, AThreadThatTrappedOnAnotherCpuReturnsFromItsSlot) {
  recording_.Add(SwitchRecord{}, kStart + 400, kPid, 1).Add(SwitchRecord{}, kStart + 900);
  Trace trace;
  trace.Psb(0x1000, kStart).Fup(0x1000).Disable();
  trace.Tsc(kStart + 1000).Enable(kSlot).Tip(code_["after"]).Disable();

  EXPECT_THAT(Decoded(trace), ElementsAre(End(0x1000), Begin(kSlot), Return(kSlot, code_["after"]),
                                          End(code_["after"])));
}

}  // namespace
}  // namespace auxreel::test
