// The server's decisions, with the test as the clock and as the far end of every source.
#include "daemon/server/recording_table.h"

#include <array>

#include <gmock/gmock.h>

#include "daemon/server/queue_shares.h"

namespace auxreel {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

RecordingConfig Sampled(const std::string& name) {
  RecordingConfig config{.name = name};
  config.spec.capture.pids = {1};
  config.spec.capture.events = {{"cpu-clock:u"}};
  return config;
}

// Of the whole host, without `pids`.
RecordingConfig Traced(const std::string& name, std::vector<std::int32_t> pids = {}) {
  RecordingConfig config{.name = name};
  config.spec.capture.all_cpus = pids.empty();
  config.spec.capture.pids = std::move(pids);
  config.spec.capture.events = {{"intel_pt//u"}};
  return config;
}

// Runs get the ids 1, 2, 3... in the order of their launch.
class Decisions : public ::testing::Test, public RecordingTable::Executor {
 protected:
  [[nodiscard]] RecordingTable::Clock::time_point Now() const override { return now; }
  Result<> Spawn(message::Id, const RecordingConfig&, LiveSettings) override { return spawned; }
  void Abandon(message::Id source) override { sent.push_back(fmt::format("abandon {}", source)); }
  void Reap(message::Id) override {}

  void Send(message::Id source, message::ToThread message) override {
    constexpr std::array kNames{"start", "open", "subscribe", "snapshot", "stop"};
    std::string line = fmt::format("{} {}", kNames[message.body.index()], message.id);
    if (source != message.id) line += fmt::format(" on {}", source);
    const auto* stop = std::get_if<message::Stop>(&message.body);
    if (stop != nullptr && !stop->ending.reason.empty()) line += ": " + stop->ending.reason;
    sent.push_back(line);
  }

  // Since the last call.
  std::vector<std::string> Sent() { return std::exchange(sent, {}); }

  std::vector<std::string> SentAfter(std::chrono::nanoseconds time) {
    now += time;
    table.Review();
    return Sent();
  }

  void Configure(std::vector<RecordingConfig> recordings) {
    table.Configure({.recordings = std::move(recordings)});
  }

  Result<const Entry*> Start(RecordingConfig config) {
    return table.Add({Origin::kStarted, std::move(config)}, {}, {});
  }

  // A run that is alone on its source.
  void End(message::Id id, const Ending& ending = {}) {
    table.Receive({id, message::Ended{ending}});
    table.Receive({id, message::SourceClosed{}});
    table.Review();
  }

  Subscription Client() { return {std::make_shared<Outbox>(1, sendable)}; }
  static std::string ReplyTo(const Subscription& client) {
    return std::string(AsText(client.outbox->Peek().at(0)));
  }

  const Ending failure{Ending::Outcome::kFailed, "it broke"};
  RecordingTable::Clock::time_point now;
  Result<> spawned;
  std::vector<std::string> sent;
  Mailbox<ClientId> sendable;
  RecordingTable table{*this};
};

TEST_F(Decisions, AFailedRecordingOfTheConfigIsRetriedEverMoreSlowly) {
  Configure({Sampled("a")});
  EXPECT_THAT(Sent(), ElementsAre("start 1", "open 1"));
  message::Id id = 0;
  for (const auto delay : {1s, 2s, 4s, 8s, 16s, 32s, 60s, 60s}) {
    End(++id, failure);
    EXPECT_THAT(SentAfter(delay - 1ms), IsEmpty());
    EXPECT_EQ(SentAfter(1ms).size(), 2) << delay.count();
  }
  now += 61s;  // It has run well for long, so it starts with a clean slate.
  End(++id, failure);
  EXPECT_THAT(SentAfter(1s), ElementsAre("start 10", "open 10"));
}

TEST_F(Decisions, OneThatGotNoThreadIsRetriedToo) {
  spawned = Fail("no thread");
  Configure({Sampled("a")});
  table.Review();
  EXPECT_EQ(table.Find("a")->Reason(), "no thread");
  spawned = {};
  EXPECT_THAT(SentAfter(1s), ElementsAre("start 2", "open 2"));
}

TEST_F(Decisions, WhatEndedWellOrWasStoppedOrAskedForIsNotRetried) {
  Configure({Sampled("done"), Sampled("stopped")});
  ASSERT_TRUE(Start(Sampled("asked")));
  Sent();
  End(1);
  End(2, failure);
  End(3, failure);
  table.Stop(*table.Find("stopped"), {});
  EXPECT_THAT(SentAfter(1h), IsEmpty());
  EXPECT_TRUE(table.idle());
}

TEST_F(Decisions, AReloadTouchesOnlyWhatChanged) {
  Configure({Sampled("same"), Sampled("changed"), Sampled("removed")});
  ASSERT_TRUE(Start(Sampled("taken")));
  ASSERT_TRUE(Start(Sampled("bystander")));
  Sent();
  RecordingConfig changed = Sampled("changed");
  changed.fingerprint = "new";
  Configure({Sampled("same"), changed, Sampled("taken")});
  EXPECT_THAT(Sent(), ElementsAre("stop 2: its config has changed.",
                                  "stop 3: it was taken out of the config.",
                                  "stop 4: the config now has a recording of this name.", "start 6",
                                  "open 6", "start 7", "open 7"));
}

TEST_F(Decisions, ANewRunWaitsUntilTheOldOneHasLeftItsFolder) {
  RecordingConfig config = Sampled("a");
  config.spec.flight.folder = "a";
  Configure({config});
  Sent();
  config.fingerprint = "new";
  Configure({config});
  EXPECT_THAT(Sent(), ElementsAre(HasSubstr("stop 1"), "start 2"));
  End(1);
  EXPECT_THAT(Sent(), ElementsAre("open 2"));
}

TEST_F(Decisions, SoDoesOneThatSharesItsSourceWithTheOldOne) {
  RecordingConfig config = Traced("b");
  config.rotation = Rotation{.folder = "b"};
  Configure({Traced("a"), config});
  Sent();
  config.fingerprint = "new";
  Configure({Traced("a"), config});
  EXPECT_THAT(Sent(), ElementsAre(HasSubstr("stop 2 on 1"), "start 3 on 1"));
  table.Receive({2, message::Ended{}});
  EXPECT_THAT(Sent(), ElementsAre("open 3 on 1"));
}

TEST_F(Decisions, TheConfigDisplacesRequestsAndOpensWhenAllHaveClosed) {
  ASSERT_TRUE(Start(Traced("one", {1})));
  ASSERT_TRUE(Start(Traced("two", {2})));
  Sent();
  Configure({Traced("host")});
  EXPECT_THAT(Sent(), ElementsAre(HasSubstr("stop 1: displaced"), HasSubstr("stop 2: displaced"),
                                  "start 3"));
  End(1);
  EXPECT_THAT(Sent(), IsEmpty());
  End(2);
  EXPECT_THAT(Sent(), ElementsAre("open 3"));
  EXPECT_THAT(Start(Traced("three", {3})).error().message,
              HasSubstr("in use by the recording 'host'"));
}

TEST_F(Decisions, EqualClaimsShareASourceUntilItEnds) {
  ASSERT_TRUE(Start(Traced("first", {1})));
  ASSERT_TRUE(Start(Traced("second", {1})));
  EXPECT_THAT(Sent(), ElementsAre("start 1", "open 1", "start 2 on 1", "open 2 on 1"));
  EXPECT_THAT(table.SharersOf(*table.Find("second")->run), ElementsAre("first"));

  table.Receive({1, message::SourceEnded{}});
  ASSERT_TRUE(Start(Traced("third", {1})));
  EXPECT_THAT(Sent(), ElementsAre("start 3"));
  End(1);  // The thread never saw the second.
  EXPECT_THAT(Sent(), ElementsAre("open 3"));
  EXPECT_THAT(table.Find("second")->Reason(), HasSubstr("Try again"));
}

TEST_F(Decisions, OnSubscribeRunsFromItsFirstListenerToItsLast) {
  RecordingConfig config = Sampled("a");
  config.on_subscribe = true;
  Configure({config});
  EXPECT_THAT(Sent(), IsEmpty());
  const std::array clients{Client(), Client()};
  for (const Subscription& client : clients) ASSERT_TRUE(table.Subscribe(*table.Find("a"), client));
  EXPECT_THAT(Sent(), ElementsAre("start 1", "open 1", "subscribe 1"));
  clients[0].outbox->Abandon();
  EXPECT_THAT(SentAfter(0s), IsEmpty());
  clients[1].outbox->Abandon();
  EXPECT_THAT(SentAfter(0s), ElementsAre("stop 1"));
}

TEST_F(Decisions, ClientsWhoseMessagesCameTooLateGetANewRunOrARefusal) {
  RecordingConfig waiting = Sampled("waiting");
  waiting.on_subscribe = true;
  Configure({Sampled("plain"), waiting});
  const Subscription refused = Client();
  const Subscription snapshot = Client();
  table.Receive({1, message::Begun{}});
  ASSERT_TRUE(table.Subscribe(*table.Find("plain"), refused));
  ASSERT_TRUE(table.Snapshot(*table.Find("plain"), snapshot.outbox));
  End(1);
  EXPECT_THAT(ReplyTo(refused), HasSubstr("NotRunning"));
  EXPECT_THAT(ReplyTo(snapshot), HasSubstr("NotRunning"));

  const Subscription served = Client();
  ASSERT_TRUE(table.Subscribe(*table.Find("waiting"), served));
  ASSERT_TRUE(table.Subscribe(*table.Find("waiting"), Client()));
  served.outbox->Close();
  Sent();
  End(2);
  EXPECT_THAT(Sent(), ElementsAre("start 3", "open 3"));
}

TEST_F(Decisions, ALateClientIsNotPassedToAnotherRecordingOfTheSameName) {
  ASSERT_TRUE(Start(Sampled("a")));
  const Subscription late = Client();
  ASSERT_TRUE(table.Subscribe(*table.Find("a"), late));
  Configure({Sampled("a")});
  End(1);
  EXPECT_THAT(ReplyTo(late), HasSubstr("NotRunning"));
}

TEST_F(Decisions, TheNewestRequestIsGivenUpFirstAndTheConfigLast) {
  ASSERT_TRUE(Start(Sampled("old")));
  now += 1s;
  ASSERT_TRUE(Start(Sampled("new")));
  now += 1s;
  Configure({Sampled("configured")});
  Sent();
  for (int i = 0; i < 4; ++i) table.StopLeastImportant({});
  EXPECT_THAT(Sent(), ElementsAre("stop 2", "stop 1", "stop 3"));
}

TEST_F(Decisions, ShutdownStopsEachRunOnceAndLastsUntilItsSourceHasClosed) {
  Configure({Sampled("a"), Sampled("b")});
  Sent();
  table.Stop(*table.Find("a"), {.reason = "asked"});
  table.StopAll({.reason = "shutdown"});
  EXPECT_THAT(Sent(), ElementsAre("stop 1: asked", "stop 2: shutdown"));
  End(1);
  table.Receive({2, message::Ended{}});
  EXPECT_FALSE(table.idle());
  table.Receive({2, message::SourceClosed{}});
  EXPECT_TRUE(table.idle());
}

TEST_F(Decisions, OfMembersTheOneWhoHoldsMostIsGivenUpFirst) {
  const auto start_as = [&](uid_t user, const std::string& name, std::uint64_t memory) {
    now += 1s;
    const auto entry =
        table.Add({Origin::kStarted, Sampled(name), {user}}, {.client = FileRights{user}}, {});
    table.Receive({(*entry)->run->id, message::Counts{.memory = memory}});
  };
  start_as(1001, "greedy", 100);
  start_as(1002, "modest", 10);
  now += 1s;
  ASSERT_TRUE(Start(Sampled("admins")));
  Sent();
  for (int i = 0; i < 3; ++i) table.StopLeastImportant({});
  EXPECT_THAT(Sent(), ElementsAre("stop 1", "stop 2", "stop 3"));
}

TEST_F(Decisions, AGuestIsChargedForAnEndedStreamUntilItHangsUp) {
  constexpr Account kGuest{Account::Rank::kMember, 1001};
  Budget budget({.max_memory = 64 << 20});
  const std::uint64_t share = budget.MemoryLimit(kGuest) / 4;
  const auto room = [&] { return QueueLimitsOf(kGuest, table, budget, true).user_room; };
  Configure({Sampled("a")});
  Subscription client = Client();
  client.uid = kGuest.uid;
  client.member = true;
  ASSERT_TRUE(table.Subscribe(*table.Find("a"), client));
  client.outbox->Send(Bytes(share + budget.limits().subscriber_buffer));
  client.outbox->Close();
  End(1);
  EXPECT_EQ(room(), 0);
  EXPECT_FALSE(CheckLeftovers(kGuest, table, budget));
  EXPECT_TRUE(CheckLeftovers({Account::Rank::kMember, 1002}, table, budget));
  EXPECT_TRUE(EvictGreediestGuest(table, budget));
  EXPECT_TRUE(client.outbox->evicted());

  client.outbox->Abandon();
  table.Review();
  EXPECT_EQ(room(), share);
  EXPECT_TRUE(CheckLeftovers(kGuest, table, budget));
}

TEST_F(Decisions, ASilentSourceIsGivenUpAndHoldsUpNobody) {
  ASSERT_TRUE(table.Add({Origin::kStarted, Traced("stuck", {1}), {1001}}, {}, {}));
  const Subscription client = Client();
  ASSERT_TRUE(table.Subscribe(*table.Find("stuck"), client));
  now += 59s;
  table.Receive({1, message::Counts{}});
  Configure({Traced("host")});
  Sent();

  now += 19s;  // It has been asked to stop, so it has a third of the time.
  table.GiveUpOnSilent(60s);
  EXPECT_THAT(Sent(), IsEmpty());
  now += 2s;
  table.GiveUpOnSilent(60s);
  EXPECT_THAT(Sent(), ElementsAre("abandon 1", "open 2"));
  EXPECT_THAT(ReplyTo(client), HasSubstr("no progress"));
  EXPECT_EQ(table.CountOf(1001), 1) << "its thread is still there";

  End(1);
  EXPECT_EQ(table.CountOf(1001), 0);
  EXPECT_THAT(table.Find("stuck")->Reason(), HasSubstr("no progress"));
}

}  // namespace
}  // namespace auxreel
