#include <gmock/gmock.h>

#include "daemon/recording/feeder.h"
#include "recorder/duty_cycle.h"
#include "tests/support/process.h"

namespace auxreel {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

TEST(Budget, DecodingRestsInProportionToItsShare) {
  Budget budget({.max_decode_cpu = 0.25});
  const auto now = Budget::Clock::now() + 1h;
  budget.ChargeCpu(250ms, now);  // What was saved up.
  EXPECT_EQ(budget.CpuDebt(now), 0s);
  budget.ChargeCpu(100ms, now);
  EXPECT_EQ(budget.CpuDebt(now + 100ms), 300ms);
}

TEST(Budget, OneLongBatchOwesOnlyWhatItTookBeyondItsShare) {
  const auto now = Budget::Clock::now() + 1h;
  for (const auto& [cores, debt] : {std::pair(2.0, 0s), std::pair(0.5, 3s)}) {
    Budget budget({.max_decode_cpu = cores});
    budget.ChargeCpu(3s, now);
    EXPECT_EQ(budget.CpuDebt(now), debt) << cores;
  }
}

TEST(Budget, QueuesShrinkWhileTogetherTheyHoldTooMuch) {
  Budget budget({.max_memory = 4 << 20, .subscriber_buffer = 1 << 20});
  Parcel parcel = budget.MakeParcel(Bytes(2 << 20));
  EXPECT_LT(budget.SubscriberRoom(), 1 << 20);
  parcel.reset();
  EXPECT_EQ(budget.SubscriberRoom(), 1 << 20);
}

// Yields an empty batch every millisecond, unless it is told to hang.
class StubSource final : public Source {
 public:
  Result<std::optional<Batch>> Next() override {
    do {
      std::this_thread::sleep_for(1ms);
    } while (hang && !stopped);
    if (stopped) return std::nullopt;
    return Batch{.session = std::exchange(session_, nullptr)};
  }
  void Stop() override { stopped = true; }
  void SetPaused(bool paused) override { ++(paused ? pauses : resumes); }
  [[nodiscard]] SourceStatus Status() const override { return {}; }

  std::atomic<bool> hang = false;
  std::atomic<bool> stopped = false;
  std::atomic<int> pauses = 0;
  std::atomic<int> resumes = 0;

 private:
  std::shared_ptr<const Session> session_ = std::make_shared<Session>();
};

TEST(DutyCycle, PausesAndResumesInTurn) {
  auto stub = std::make_unique<StubSource>();
  const StubSource& seen = *stub;
  const auto source = WithDutyCycle(std::move(stub), {1ms, 3ms});
  EXPECT_TRUE(test::WaitUntil([&] { return seen.pauses > 3 && seen.resumes > 3; }));
}

TEST(Feeder, ThePulseThatFeedsTheWatchdogStopsWithTheSource) {
  Budget budget;
  auto stub = std::make_unique<StubSource>();
  StubSource& source = *stub;
  const auto recording = std::make_shared<Recording>(RecordingConfig{.name = "stub"}, budget);
  const Feeder feeder(
      {.open = [&] { return Input{std::move(stub), MakeLiveFiles()}; }, .changed = [] {}},
      recording);
  const auto age = [&] { return Recording::Clock::now() - recording->last_pulse(); };
  source.hang = true;
  EXPECT_TRUE(test::WaitUntil([&] { return age() > 200ms; }));
  source.hang = false;
  EXPECT_TRUE(test::WaitUntil([&] { return age() < 200ms; }));
}

}  // namespace
}  // namespace auxreel
