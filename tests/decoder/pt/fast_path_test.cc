#include <random>
#include <string>

#include <gmock/gmock.h>

#include "tests/traces/decode.h"

// What random programs seldom do, and the fast path has a limit or a special way for.
namespace auxreel::test {
namespace {

// Returns how many events "be" gives.
std::size_t ExpectSameAsWalker(const Program& code, const Trace& trace) {
  Recording recording;
  recording.Map(code).AddTrace(trace);
  std::size_t count = 0;
  for (const char* letters : {"cre", "i701ie", "be"}) {
    const std::vector<Event> expected = Decode(recording, letters, {.engine = pt::Engine::kWalker});
    EXPECT_TRUE(Decode(recording, letters) == expected) << letters;
    EXPECT_TRUE(Decode(recording, letters, {.cache_bytes = 0, .engine = pt::Engine::kPortable}) ==
                expected)
        << letters;
    count = expected.size();
  }
  return count;
}

Trace Begun() { return Trace().Psb(std::nullopt, Recording::kStart).Enable(0x1000); }

TEST(FastPath, HotLoopsGetWiderTablesUntilTheCacheIsFull) {
  Program code(0x1000);
  code.Label("top");
  for (int i = 0; i < 5; ++i) {
    const std::string skip = "skip" + std::to_string(i);
    code.JumpIf(skip).Nop(static_cast<unsigned>(i) + 1).Label(skip);
  }
  code.Jump("top");
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::string outcomes(200'000, 'N');
  for (char& outcome : outcomes) outcome = random() % 3 == 0 ? 'T' : 'N';

  EXPECT_GT(ExpectSameAsWalker(code, Begun().Tnt(outcomes)), 100'000U);
}

TEST(FastPath, RecursionDeeperThanTheReturnStack) {
  Program code(0x1000);
  code.Label("f").JumpIf("end").Call("f").Label("end").Ret();
  const Trace trace = Begun().Tnt(std::string(2700, 'N') + std::string(2700, 'T'));

  EXPECT_GT(ExpectSameAsWalker(code, trace), 2700U + 512);
}

TEST(FastPath, EndlessLoopsOfCallsAndOfJumps) {
  for (const bool calls : {false, true}) {
    Program code(0x1000);
    code.Label("top").JumpIf("top").Label("loop");
    calls ? code.Call("loop") : code.Jump("loop");
    const Trace trace = Begun().Tnt(std::string(100, 'T') + std::string(200, 'N'));

    EXPECT_LT(ExpectSameAsWalker(code, trace), 110U);
  }
}

TEST(FastPath, AnEndlessLoopThroughACallToTheNextInstruction) {
  Program code(0x1000);
  code.Label("top").JumpIf("top").Label("loop").Call("next").Label("next").Jump("loop");
  const Trace trace = Begun().Tnt(std::string(100, 'T') + std::string(200, 'N'));

  EXPECT_LT(ExpectSameAsWalker(code, trace), 110U);
}

TEST(FastPath, MoreJumpsBetweenTwoDecisionsThanARunHolds) {
  Program code(0x1000);
  code.Label("top");
  for (int i = 0; i < 150; ++i) code.Jump(std::to_string(i)).Nop().Label(std::to_string(i));
  code.JumpIf("top");

  EXPECT_EQ(ExpectSameAsWalker(code, Begun().Tnt(std::string(120, 'T'))), 1 + 120U * 151);
}

TEST(FastPath, MoreInstructionsBetweenTwoDecisionsThanARunHolds) {
  Program code(0x1000);
  code.Label("top").Nop(300).Jump("on").Label("on").Nop(200).JumpIf("top");

  EXPECT_EQ(ExpectSameAsWalker(code, Begun().Tnt(std::string(120, 'T'))), 1 + 120U * 2);
}

// The packets between leave the calls open, so each path starts with those of the one before.
TEST(FastPath, DeepCallsAcrossSystemCalls) {
  Program code(0x1000);
  code.Label("top").Call("f").Jump("top");
  code.Label("f").JumpIf("end").Call("f").Ret().Label("end").Syscall().Label("back").Ret();
  Trace trace = Begun();
  for (std::size_t depth = 1; depth < 60; ++depth) {
    trace.Tnt(std::string(depth, 'N') + "T").Disable().Enable(code["back"]);
    trace.Tnt(std::string(depth + 1, 'T'));
  }

  EXPECT_GT(ExpectSameAsWalker(code, trace), 60U * 59);
}

TEST(FastPath, TipsWhosePayloadsLookLikeTips) {
  Program code(0x1000);
  code.JumpIndirect().Nop(0x2d2d - 0x1002).JumpIndirect().Nop(0x594d - 0x2d2f).JumpIndirect();
  Trace trace = Begun();
  for (int i = 0; i < 500; ++i) trace.Tip(i % 7 == 0 ? 0x594d : 0x2d2d);

  EXPECT_EQ(ExpectSameAsWalker(code, trace), 501U);
}

}  // namespace
}  // namespace auxreel::test
