#include "recorder/run.h"

#include <utility>

#include <gmock/gmock.h>

namespace auxreel {
namespace {

using ::testing::ElementsAre;

// Three batches, numbered by their watermarks, and then `end`.
class ThreeBatches final : public Source {
 public:
  explicit ThreeBatches(Result<> end) : end_(std::move(end)) {}

  Result<std::optional<Batch>> Next() override {
    if (given_ < 3) return Batch{.records_until = PerfTime{++given_}};
    AUXREEL_TRY(end_);
    return std::nullopt;
  }
  void Stop() override {}
  [[nodiscard]] SourceStatus Status() const override { return {}; }
  std::vector<std::string> TakeNotices() override { return std::exchange(notices_, {}); }

 private:
  Result<> end_;
  std::uint64_t given_ = 0;
  std::vector<std::string> notices_{"opened"};
};

struct LoggingSink final : BatchSink {
  Result<> OnBatch(Batch batch, const SourceStatus& /*source*/) override {
    log += std::to_string(batch.records_until.ns);
    if (batch.records_until.ns == fails_at) return Fail("full");
    return {};
  }
  Result<> Finish(const Result<>& outcome, const SourceStatus& /*source*/) override {
    log += outcome ? " done" : " " + outcome.error().message;
    notices.push_back(log);
    return finished;
  }
  std::vector<std::string> TakeNotices() override { return std::exchange(notices, {}); }

  std::uint64_t fails_at = 0;
  Result<> finished;
  std::string log;
  std::vector<std::string> notices;
};

TEST(Runs, SinksJoinLeaveAndFailWithoutTheOthers) {
  Input input{.source = std::make_unique<ThreeBatches>(Result<>())};
  LoggingSink leaving;
  LoggingSink failing;
  LoggingSink late;
  failing.fails_at = 2;
  std::vector<std::string> notices;
  int turn = 0;
  std::optional<auxreel::Run> run;
  run.emplace(input, RunHooks{.notice = [&](std::string_view text) { notices.emplace_back(text); },
                              .go_on =
                                  [&] {
                                    if (++turn != 2) return true;
                                    run->Remove(leaving);
                                    run->Add(late);
                                    return true;
                                  }});
  run->Add(leaving);
  run->Add(failing);

  EXPECT_EQ(run->Pump().error().message, "full");
  EXPECT_THAT(notices, ElementsAre("opened", "1 done", "12 full", "23 done"));
}

TEST(Runs, DamagedInputGivesWayToATailThatCannotBeWritten) {
  for (const bool writes : {true, false}) {
    Input input{.source = std::make_unique<ThreeBatches>(Fail(ErrorKind::kDamaged, "cut"))};
    LoggingSink sink;
    if (!writes) sink.finished = Fail("full");
    auxreel::Run run(input, {.notice = [](std::string_view /*text*/) {}});
    run.Add(sink);

    EXPECT_EQ(run.Pump().error().message, writes ? "cut" : "full");
    EXPECT_EQ(sink.log, "123 cut");
  }
}

}  // namespace
}  // namespace auxreel
