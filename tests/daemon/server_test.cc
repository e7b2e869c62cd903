#include <gmock/gmock.h>

#include "daemon/config/config.h"
#include "daemon/server/arbiter.h"
#include "daemon/server/requests.h"
#include "daemon/server/service.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

PtHolder Holder(std::string name, CaptureSpec spec, bool configured = false) {
  return {{.spec = std::move(spec)}, std::move(name), configured};
}

TEST(Arbiter, SharesDisplacesWaitsOrNamesWhatIsInTheWay) {
  std::vector<PtHolder> holders{Holder("one", {.pids = {1}}), Holder("two", {.pids = {2}})};
  const PtClaim whole_host{.spec = {.all_cpus = true}};
  EXPECT_EQ(Arbitrate({.spec = {.pids = {2}}}, false, holders)->share, 1);
  EXPECT_THAT(Arbitrate({.spec = {.pids = {3}}}, false, holders)->await, IsEmpty());
  EXPECT_THAT(Arbitrate({.spec = {.pids = {2}}, .member = 1000}, false, holders).error().message,
              HasSubstr("'two'"));
  EXPECT_THAT(Arbitrate(whole_host, false, holders).error().message, HasSubstr("'one'"));
  EXPECT_THAT(Arbitrate(whole_host, true, holders)->displace, ElementsAre(0, 1));

  holders[0].ending = true;
  EXPECT_THAT(Arbitrate({.spec = {.pids = {1}}}, false, holders)->await, ElementsAre(0));
  holders[1].configured = true;
  EXPECT_THAT(Arbitrate(whole_host, true, holders).error().message, HasSubstr("'two'"));

  holders = {Holder("low", {.cpus = "0-1"})};
  EXPECT_TRUE(Arbitrate({.spec = {.cpus = "2-3"}}, false, holders));
  EXPECT_FALSE(Arbitrate({.spec = {.cpus = "1-2"}}, false, holders));
}

TEST(Service, OverItsMemoryCapItRefusesWorkAndThenStopsARecording) {
  const test::Process target("exec sleep 600");
  Config config =
      ParseConfig(fmt::format("[recording.a]\npid = {}\nevents = 'cpu-clock:u'", target.pid()), "c")
          .value();
  config.limits.max_memory = 64 << 10;
  Budget budget;
  Mailbox<message::ToServer> inbox;
  Mailbox<ClientId> sendable;
  const auto launcher = Launcher::Start(test::BuildPath("bin/auxreeld")).value();
  Service service({budget, *launcher, inbox});
  service.Configure(config);
  const auto ask = [&](const Request& request) {
    service.Tick();
    const auto outbox = std::make_shared<Outbox>(1, sendable);
    service.Handle(RequestLine(request), {.uid = geteuid()}, outbox);
    return std::string(AsText(outbox->Peek().at(0)));
  };
  EXPECT_THAT(ask({"subscribe", Value::Object().Set("recording", Value::Text("a"))}),
              HasSubstr("near its memory cap"));
  EXPECT_TRUE(test::WaitUntil(
      [&] { return ask({"status"}).find("memory cap of 64 KiB") != std::string::npos; }));
}

}  // namespace
}  // namespace auxreel
