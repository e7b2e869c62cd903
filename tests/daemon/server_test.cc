#include <netinet/in.h>
#include <sys/socket.h>

#include <gmock/gmock.h>

#include "daemon/config/config.h"
#include "daemon/ipc/datagram.h"
#include "daemon/server/arbiter.h"
#include "daemon/server/requests.h"
#include "daemon/server/service.h"
#include "daemon/server/wait_limit.h"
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

// Closing it takes a day, since nobody takes what it has to send to `listener`.
UniqueFd LingeringSocket(const UniqueFd& listener) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const any = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  UniqueFd sender(socket(AF_INET, SOCK_STREAM, 0));
  EXPECT_TRUE(bind(listener.get(), any, size) == 0 && listen(listener.get(), 1) == 0 &&
              getsockname(listener.get(), any, &size) == 0 &&
              connect(sender.get(), any, size) == 0);
  const std::string text(1 << 16, 'x');
  while (send(sender.get(), text.data(), text.size(), MSG_DONTWAIT) > 0) continue;
  const linger day{.l_onoff = 1, .l_linger = 86'400};
  EXPECT_EQ(setsockopt(sender.get(), SOL_SOCKET, SO_LINGER, &day, sizeof day), 0);
  return sender;
}

// Without the limit, this test times out.
TEST(WaitLimit, ASocketThatLingersHoldsUpNeitherWhoReadsItNorWhoClosesOnIt) {
  WaitLimit limit;
  for (const bool read : {true, false}) {
    const UniqueFd listener(socket(AF_INET, SOCK_STREAM, 0));
    SocketPair sockets = SocketPair::Open().value();
    UniqueFd lingering = LingeringSocket(listener);
    ASSERT_TRUE(SendDatagram(sockets.theirs.get(), AsBytes("x"), lingering.get()));
    lingering.reset();
    char byte = 0;
    if (read) limit.During([&] { recv(sockets.ours.get(), &byte, 1, 0); });
    limit.During([&] { sockets.ours.reset(); });
    EXPECT_EQ(byte, read ? 'x' : 0);
  }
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
