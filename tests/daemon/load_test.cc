#include "daemon/recording/load.h"

#include <gtest/gtest.h>

namespace auxreel::test {
namespace {

using std::chrono::milliseconds;

constexpr std::uint64_t kMiB = 1 << 20;

Circumstances WithQueued(std::uint64_t bytes) {
  return {.source = {.queued_bytes = bytes}, .share = 64 * kMiB};
}

TEST(Shedding, ABatchThatWaitsForSymbolsCostsTheNextOnesNothing) {
  Circumstances now = WithQueued(10 * kMiB);
  for (int round = 0; round < 3; ++round) {
    now.cost.Note(64 << 10, milliseconds(300));
    EXPECT_FALSE(ChooseLoad(now).shed_trace) << round;
    now.cost.Note(kMiB, milliseconds(10));
  }
}

TEST(Shedding, ADecoderThatStaysSlowShedsWhatIsOverHalfASecond) {
  Circumstances now = WithQueued(6 * kMiB);
  for (int batch = 0; batch < 3; ++batch) now.cost.Note(kMiB, milliseconds(100));
  now.cost.Note(100, {});  // Too little to tell.
  EXPECT_TRUE(ChooseLoad(now).shed_trace);
  now.source.queued_bytes = 4 * kMiB;
  EXPECT_FALSE(ChooseLoad(now).shed_trace);
}

TEST(Shedding, AQueueThatIsOverHalfFullIsShedAtAnySpeed) {
  EXPECT_FALSE(ChooseLoad(WithQueued(31 * kMiB)).shed_trace);
  EXPECT_TRUE(ChooseLoad(WithQueued(33 * kMiB)).shed_trace);
}

}  // namespace
}  // namespace auxreel::test
