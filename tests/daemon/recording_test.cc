#include <gmock/gmock.h>

#include "daemon/recording/source_thread.h"
#include "recorder/input.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

class StubSource final : public Source {
 public:
  Result<std::optional<Batch>> Next() override { return std::nullopt; }
  void Stop() override {}
  void SetPaused(bool paused) override { ++(paused ? pauses : resumes); }
  [[nodiscard]] SourceStatus Status() const override { return {}; }

  std::atomic<int> pauses = 0;
  std::atomic<int> resumes = 0;
};

TEST(DutyCycle, PausesAndResumesInTurn) {
  StubSource seen;
  const std::jthread cycle = StartDutyCycle(seen, {1ms, 3ms});
  EXPECT_TRUE(test::WaitUntil([&] { return seen.pauses > 3 && seen.resumes > 3; }));
}

TEST(Mailbox, AnUpdateReplacesOnlyWhatItOutdates) {
  Mailbox<int> mailbox;
  const auto odd = [](int unread) { return unread % 2 == 1; };
  mailbox.Update(1, odd);
  mailbox.Post(2);
  mailbox.Update(3, odd);
  EXPECT_THAT(mailbox.Take(), testing::ElementsAre(2, 3));
  EXPECT_THAT(mailbox.Take(), testing::IsEmpty());
}

TEST(SourceThread, SendsCountsWarnsASharerAndEndsWithTheReasonThatItWasGiven) {
  const test::Process target("exec sleep 600");
  RecordingConfig config =
      ParseConfig(fmt::format("[recording.a]\npid = {}\nevents = 'cpu-clock:u'", target.pid()), "c")
          ->recordings.at(0);
  Budget budget;
  Mailbox<message::ToServer> server;
  const auto launcher = Launcher::Start(test::BuildPath("bin/auxreeld")).value();
  SourceThread thread(1, config, {}, {budget, *launcher, server});
  std::string reason;
  std::vector<std::string> notices;
  const auto hears = [&]<typename Body>(const Body&) {
    return test::WaitUntil([&] {
      bool heard = false;
      for (const message::ToServer& message : server.Take()) {
        heard |= std::holds_alternative<Body>(message.body);
        if (const auto* begun = std::get_if<message::Begun>(&message.body))
          notices = begun->notices;
        if (const auto* ended = std::get_if<message::Ended>(&message.body))
          reason = ended->ending.reason;
      }
      return heard;
    });
  };
  thread.Post({1, message::Start{config}});
  thread.Post({1, message::Open{}});
  ASSERT_TRUE(hears(message::Begun{})) << reason;
  EXPECT_TRUE(hears(message::Counts{}));

  config.spec.capture.ring_size = 1 << 20;
  thread.Post({2, message::Start{config}});
  thread.Post({2, message::Open{}});
  ASSERT_TRUE(hears(message::Begun{})) << reason;
  EXPECT_THAT(notices, testing::Contains(testing::HasSubstr("keep their sizes")));
  thread.Post({2, message::Stop{}});
  EXPECT_TRUE(hears(message::Ended{}));

  thread.Post({1, message::Stop{{.reason = "enough"}}});
  EXPECT_TRUE(hears(message::SourceClosed{}));
  EXPECT_EQ(reason, "enough");
}

}  // namespace
}  // namespace auxreel
