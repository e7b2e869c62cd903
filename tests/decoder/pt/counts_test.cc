#include "tests/traces/counts.h"

#include <map>
#include <random>

#include <gmock/gmock.h>

#include "tests/traces/decode.h"
#include "tests/traces/random_run.h"

namespace auxreel::test {
namespace {

SummedCounts CountsOf(const Recording& recording, DecodeOptions options = {},
                      SummedCounts counts = {}) {
  options.counts = &counts;
  Decode(recording, "e", options);
  return counts;
}

class RandomCounts : public testing::TestWithParam<unsigned> {};

TEST_P(RandomCounts, AreThoseOfWhatRan) {
  Quirks quirks = QuirksOf(GetParam());
  quirks.overflows = false;
  const RandomRun run = MakeRandomRun(GetParam(), 6000, quirks);
  const SummedCounts counts =
      CountsOf(Recording(OptionsOf(quirks)).Map(run.code).AddTrace(run.trace));

  std::map<std::uint64_t, std::uint64_t> times_run;
  for (const auto& [block, count] : counts.blocks) {
    const auto [pid, first, last, instructions] = block;
    unsigned found = 0;
    for (auto at = run.times_run.find(first); at != run.times_run.upper_bound(last);
         ++at, ++found) {
      times_run[at->first] += count;
    }
    EXPECT_EQ(found, instructions);
  }
  EXPECT_EQ(times_run, run.times_run);

  SummedCounts::Edges taken;
  for (const Branch& branch : run.path) {
    const unsigned flags = branch.flags & ~unsigned{branch_flag::kInTransaction};
    if ((flags & branch_flag::kReturn) != 0) continue;
    ++taken[{Recording::kPid, branch.from, branch.to, flags, true}];
  }
  SummedCounts::Edges counted = counts.edges;
  std::map<std::uint64_t, std::uint64_t> conditionals;
  for (const auto& [edge, count] : counted) {
    if ((std::get<3>(edge) & branch_flag::kConditional) != 0)
      conditionals[std::get<1>(edge)] += count;
  }
  for (const auto& [address, count] : conditionals) EXPECT_EQ(count, run.times_run.at(address));
  std::erase_if(counted, [](const auto& edge) { return !std::get<4>(edge.first); });
  EXPECT_EQ(counted, taken);
}

TEST_P(RandomCounts, AreTheWalkersAlsoWhenDamagedAndInAWindow) {
  const Quirks quirks = QuirksOf(GetParam());
  const RandomRun run = MakeRandomRun(GetParam(), GetParam() == 3 ? 150'000 : 8000, quirks);
  Bytes bytes = run.trace.bytes();
  std::mt19937 random(GetParam());
  for (int i = 0; i < 10; ++i) bytes[random() % bytes.size()] = static_cast<std::byte>(random());
  Recording recording(OptionsOf(quirks));
  recording.Map(run.code).AddTrace(bytes);

  SummedCounts asking;
  asking.indirect_jumps = GetParam() % 2 != 0;
  asking.takes = [](std::int32_t /*tid*/, PerfTime time) { return time.ns / 3000 % 4 != 0; };
  const SummedCounts expected = CountsOf(recording, {.engine = pt::Engine::kWalker}, asking);
  ASSERT_GT(expected.blocks.size(), 10U);
  for (const DecodeOptions& options :
       {DecodeOptions{}, {.jobs = 3}, {.cache_bytes = 0, .engine = pt::Engine::kPortable}}) {
    const SummedCounts actual = CountsOf(recording, options, asking);
    EXPECT_EQ(actual.blocks, expected.blocks);
    EXPECT_EQ(actual.edges, expected.edges);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomCounts, testing::Values(0, 3, 6, 13, 15, 18, 23, 27));

TEST(Counts, ComeBeforeTheirCodeIsReplaced) {
  Program first(0x1000);
  first.Label("top").Nop().JumpIf("top").Syscall();
  Program second(0x1000);
  second.Label("top").Nop().Nop().JumpIf("top").Syscall();
  constexpr std::uint64_t kLater = Recording::kStart + 100'000;
  Trace trace;
  trace.Psb(std::nullopt, Recording::kStart)
      .Enable(0x1000)
      .Tnt(std::string(499, 'T') + "N")
      .Disable();
  trace.Psb(std::nullopt, kLater).Enable(0x1000).Tnt(std::string(299, 'T') + "N").Disable();
  Recording recording;
  recording.Map(first).Map(second, Recording::kPid, kLater - 1000).AddTrace(trace);

  const SummedCounts counts = CountsOf(recording);
  EXPECT_EQ(counts.calls, 2U);
  EXPECT_EQ(counts.blocks.at({Recording::kPid, 0x1000, 0x1001, 2}), 500U);
  EXPECT_EQ(counts.blocks.at({Recording::kPid, 0x1000, 0x1002, 3}), 300U);
}

TEST(Counts, TakeInTheStartOfABlockWhereTheTraceEnds) {
  Program code(0x1000);
  code.JumpIf("on").Label("on").Nop().Nop().JumpIndirect();
  const std::uint64_t on = code.here() - 4;
  const Trace trace = Trace().Psb(std::nullopt, Recording::kStart).Enable(0x1000).Tnt("TT");

  const SummedCounts counts = CountsOf(Recording().Map(code).AddTrace(trace));
  EXPECT_EQ(counts.blocks, (SummedCounts::Blocks{{{Recording::kPid, 0x1000, 0x1000, 1}, 1},
                                                 {{Recording::kPid, on, on + 1, 2}, 1}}));
}

}  // namespace
}  // namespace auxreel::test
