#include <algorithm>
#include <map>
#include <random>

#include <gmock/gmock.h>

#include "tests/traces/decode.h"
#include "tests/traces/random_run.h"

namespace auxreel::test {
namespace {

testing::AssertionResult Same(const std::vector<Event>& actual,
                              const std::vector<Event>& expected) {
  const auto [a, e] = std::ranges::mismatch(actual, expected);
  if (a == actual.end() && e == expected.end()) return testing::AssertionSuccess();
  auto failure = testing::AssertionFailure() << "event " << a - actual.begin() << " of "
                                             << actual.size() << " and " << expected.size();
  if (a != actual.end()) failure << "\n  is     " << *a;
  if (e != expected.end()) failure << "\n  is not " << *e;
  return failure;
}

class RandomTrace : public testing::TestWithParam<unsigned> {
 protected:
  const Quirks quirks_ = QuirksOf(GetParam());
  std::mt19937_64 random_{GetParam()};
};

TEST_P(RandomTrace, GivesThePathThatRan) {
  Quirks quirks = quirks_;
  quirks.overflows = false;
  const RandomRun run = MakeRandomRun(GetParam(), 8000, quirks);
  std::vector<Event> actual =
      Decode(Recording(OptionsOf(quirks)).Map(run.code).AddTrace(run.trace), "be");
  for (Event& event : actual) event = {event.name, {event.at.from, event.at.to, event.at.flags}};
  std::vector<Event> expected;
  expected.reserve(run.path.size());
  for (const Branch& branch : run.path) expected.push_back({"branches", branch});
  EXPECT_TRUE(Same(actual, expected));
}

// Functions of 64 bytes.
AddressRange MadeUpFunction(const Mapping& /*mapping*/, std::uint64_t address) {
  return {address / 64 * 64, address / 64 * 64 + 64};
}

TEST_P(RandomTrace, FastPathEqualsTheWalkerAlsoWhenDamaged) {
  Quirks quirks = quirks_;
  if (GetParam() % 5 == 0) quirks.psb_bytes = 6000;
  const RandomRun run = MakeRandomRun(GetParam(), 8000, quirks);
  const std::vector<std::pair<const char*, DecodeOptions>> ways{
      {"bexwp", {}},
      {"cre", {.ipc = true}},
      {"i97il4e", {}},
      {"be", {.function_extent = MadeUpFunction}},
      {"i13ibe", {.ipc = true}},
      {"i300nsr", {}},
      {"y29icAe", {.ipc = true}},
      {"be", {.function_extent = MadeUpFunction, .time_marks = false}},
      {"bZe", {}}};
  Bytes bytes = run.trace.bytes();
  for (auto [letters, options] : ways) {
    Recording recording(OptionsOf(quirks));
    recording.Map(run.code).AddTrace(bytes);
    options.engine = pt::Engine::kWalker;
    const std::vector<Event> expected = Decode(recording, letters, options);
    ASSERT_GT(expected.size(), 20U);
    options.engine = pt::Engine::kFastest;
    EXPECT_TRUE(Same(Decode(recording, letters, options), expected)) << letters;
    options.engine = pt::Engine::kPortable;
    options.cache_bytes = 0;
    EXPECT_TRUE(Same(Decode(recording, letters, options), expected)) << letters;
    for (int i = 0; i < 3; ++i) bytes[random_() % bytes.size()] = static_cast<std::byte>(random_());
  }
}

TEST_P(RandomTrace, LeavingJumpsOutLosesNoInstructionAndNoTime) {
  const RandomRun run = MakeRandomRun(GetParam(), 3000, quirks_);
  Recording recording(OptionsOf(quirks_));
  recording.Map(run.code).AddTrace(run.trace);
  const auto by_time = [](const std::vector<Event>& events) {
    std::map<PerfTime, std::uint64_t> first_reached;  // After how many instructions.
    std::uint64_t instructions = 0;
    for (const Event& event : events) {
      instructions += event.at.instructions;
      if (event.at.flags != 0) first_reached.emplace(event.at.time, instructions);
    }
    return first_reached;
  };
  const std::vector<Event> all = Decode(recording, "b");
  const std::vector<Event> fewer = Decode(recording, "b", {.function_extent = MadeUpFunction});
  EXPECT_EQ(by_time(fewer), by_time(all));
  EXPECT_LT(fewer.size(), all.size());
}

TEST_P(RandomTrace, CuttingAtAnyBytesChangesNothing) {
  const RandomRun run = MakeRandomRun(GetParam(), 3000, quirks_);
  Recording recording(OptionsOf(quirks_));
  recording.Map(run.code).AddTrace(run.trace);
  const std::vector<Event> expected = Decode(recording, "bexwpi50i");

  for (const std::size_t longest : {1U, 40U}) {
    Decoding live("bexwpi50i");
    Batch batch = recording.ToBatch();
    const AuxChunk whole = batch.trace[0];
    for (std::uint64_t offset = 0; offset < whole.bytes.size();) {
      const std::uint64_t size = std::min(1 + random_() % longest, whole.bytes.size() - offset);
      batch.trace = {whole};
      batch.trace[0].bytes = whole.bytes.Slice(offset, size);
      offset += size;
      // The records' watermark moves at its own pace, so that either may be what is waited for.
      batch.records_until = Recording::TimeOf(Recording::kStart + offset * offset / 40);
      batch.trace_until = Recording::TimeOf(2 * Recording::kStart);
      live.Feed(std::exchange(batch, {}));
    }
    EXPECT_GT(live.events().size(), expected.size() / 4) << "nothing comes until the end";
    EXPECT_TRUE(Same(live.Finish(), expected)) << longest;
  }
}

TEST_P(RandomTrace, AnyNumberOfWorkersGivesTheSame) {
  Recording recording(OptionsOf(quirks_));
  const RandomRun run = MakeRandomRun(GetParam(), 110'000, quirks_);
  recording.Map(run.code).AddTrace(run.trace);
  if (GetParam() % 3 == 0) {
    Bytes damaged = run.trace.bytes();
    for (int i = 0; i < 200; ++i)
      damaged[random_() % damaged.size()] = static_cast<std::byte>(random_());
    recording.Add(CommRecord{Recording::kPid, Recording::kPid + 1, "second"}).AddTrace(damaged, 1);
  }
  EXPECT_TRUE(Same(Decode(recording, "crep", {.jobs = 3}), Decode(recording, "crep")));
}

// Flushes show in the output, so what each batch lets out must not depend on the workers either.
TEST_P(RandomTrace, StopsForRecordsAtTheSameEventWithAnyEngine) {
  const RandomRun run = MakeRandomRun(GetParam(), 8000, quirks_);
  Recording recording(OptionsOf(quirks_));
  Batch batch = recording.Map(run.code).AddTrace(run.trace).ToBatch();
  Decoding plain("b", {.engine = pt::Engine::kWalker});
  Decoding fast("b", {.jobs = 2});
  for (std::uint64_t tsc = Recording::kStart; tsc < Recording::kStart + 60'000; tsc += 1777) {
    batch.records_until = Recording::TimeOf(tsc);
    ASSERT_EQ(fast.Feed(batch).events().size(), plain.Feed(batch).events().size());
    batch = {};
  }
  EXPECT_GT(fast.events().size(), 200U);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomTrace,
                         testing::Values(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 18,
                                         19, 23, 26, 27));

}  // namespace
}  // namespace auxreel::test
