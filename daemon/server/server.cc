// The one file that compiles Asio: the event loop around Connection and Service.
#include "daemon/server/server.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cstdlib>
#include <map>
#include <utility>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <systemd/sd-daemon.h>

#include "daemon/log.h"
#include "daemon/server/connection.h"
#include "daemon/server/service.h"
#include "daemon/server/wait_limit.h"

namespace auxreel {
namespace {

namespace asio = boost::asio;
using Clock = std::chrono::steady_clock;
using Descriptor = asio::posix::stream_descriptor;
using ErrorCode = boost::system::error_code;
using Next = Connection::Next;

constexpr std::chrono::milliseconds kBusyTick{200};
constexpr std::chrono::milliseconds kIdleTick{1000};
constexpr std::chrono::milliseconds kAcceptPause{100};

// At shutdown: how long clients have to read their tails, and recordings to end.
constexpr std::chrono::seconds kShutdownGrace{10};

UniqueFd OpenSpare() { return UniqueFd(open("/dev/null", O_RDONLY | O_CLOEXEC)); }

class Server {
 public:
  Server(Listener listener, Launcher& launcher, std::function<Result<Config>()> reload)
      : listener_(std::move(listener)), launcher_(launcher), reload_(std::move(reload)) {}

  void Run(const Config& config) {
    std::uint64_t microseconds = 0;
    if (sd_watchdog_enabled(0, &microseconds) > 0)
      watchdog_ = std::chrono::microseconds(microseconds);
    service_.Configure(config);
    AwaitMail();
    AwaitWorkers();
    AwaitSignal();
    AwaitClient();
    Tick();
    Log(LogLevel::kInfo, "listening on {}", listener_.Describe());
    sd_notify(0, "READY=1");
    io_.run();
    if (service_.table().has_stuck_sources()) std::_Exit(0);  // Their threads cannot be joined.
  }

 private:
  using Id = ClientId;

  struct Client {
    Descriptor socket;
    std::unique_ptr<Connection> connection;
    bool write_due = false;  // A call of Write() is on its way.
  };

  // Handlers name a client by its id, so one that comes too late finds nobody.
  Client* Find(Id id) {
    const auto client = clients_.find(id);
    return client != clients_.end() ? &client->second : nullptr;
  }

  void Post(std::function<void()> handler) { asio::post(io_, std::move(handler)); }

  static void Await(Descriptor& socket, Descriptor::wait_type what, std::function<void()> handler) {
    socket.async_wait(what, [handler = std::move(handler)](ErrorCode error) {
      if (!error) handler();
    });
  }

  static void After(asio::steady_timer& timer, Clock::duration delay,
                    std::function<void()> handler) {
    timer.expires_after(delay);
    timer.async_wait([handler = std::move(handler)](ErrorCode error) {
      if (!error) handler();
    });
  }

  void AwaitMail() {
    Await(doorbell_, Descriptor::wait_read, [this] {
      eventfd_t rings = 0;
      eventfd_read(doorbell_.native_handle(), &rings);
      Review();
      for (const Id id : sendable_.Take()) WriteUnlessDue(id);
      AwaitMail();
    });
  }

  void AwaitWorkers() {
    Await(workers_, Descriptor::wait_read, [this] {
      launcher_.ResetDoorbells();
      std::vector<Id> ids;
      for (const auto& [id, client] : clients_) {
        if (!client.write_due && client.connection->HasNews()) ids.push_back(id);
      }
      for (const Id id : ids) Write(id);
      AwaitWorkers();
    });
  }

  void AwaitClient() {
    if (acceptor_.is_open()) Await(acceptor_, Descriptor::wait_read, [this] { Accept(); });
  }

  void Accept() {
    const auto accept = [&] {
      return UniqueFd(accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    };
    if (UniqueFd socket = accept()) {
      Greet(std::move(socket));
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
      // Most likely out of descriptors: the spare one lets us say so to all who are waiting.
      const Failure why = Refuse(
          Refusal::kLimitReached, "{}.\nTry later, or raise the daemon's limit (LimitNOFILE=).",
          FailErrno("the daemon cannot take another client").value().message);
      spare_.reset();
      for (int i = 0; i < SOMAXCONN; ++i) {
        UniqueFd waiting = accept();
        if (!waiting) break;
        TurnAway(waiting, why);
      }
      spare_ = OpenSpare();
      return After(accept_pause_, kAcceptPause, [this] { AwaitClient(); });
    }
    AwaitClient();
  }

  void TurnAway(UniqueFd& socket, const Failure& why, std::optional<uid_t> user = {}) {
    LogFor(user, LogLevel::kWarning, "turned a client away: {}", why.value().message);
    const std::string line = ReplyLine(why);
    send(socket.get(), line.data(), line.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    wait_limit_.During([&] { socket.reset(); });
  }

  void Greet(UniqueFd socket) {
    const auto peer = IdentifyPeer(socket.get());
    if (!peer) return TurnAway(socket, Failure(peer.error()));
    if (const Result<> admitted = service_.Admit(*peer); !admitted) {
      return TurnAway(socket, Failure(admitted.error()), peer->uid);
    }

    const Id id = ++last_id_;
    Client client{Descriptor(io_),
                  std::make_unique<Connection>(socket.get(), *peer, service_,
                                               std::make_shared<Outbox>(id, sendable_))};
    ErrorCode error;
    if (client.socket.assign(socket.get(), error)) {
      return TurnAway(socket, SystemFailure(error.value(), "cannot watch the connection"));
    }
    std::ignore = socket.release();
    clients_.emplace(id, std::move(client));
    Read(id);
  }

  void Read(Id id) {
    Client* client = Find(id);
    if (client == nullptr) return;
    switch (client->connection->Read(wait_limit_)) {
      case Next::kAgain:
        return Post([this, id] { Read(id); });
      case Next::kWait:
        return Await(client->socket, Descriptor::wait_read, [this, id] { Read(id); });
      case Next::kRest:
        // This fires when the client closes both directions, and not when it only stops writing.
        return Await(client->socket, Descriptor::wait_error, [this, id] { HangUp(id); });
      case Next::kHangUp:
        return HangUp(id);
    }
  }

  void WriteUnlessDue(Id id) {
    if (const Client* client = Find(id); client != nullptr && !client->write_due) Write(id);
  }

  void Write(Id id) {
    Client* client = Find(id);
    if (client == nullptr) return;
    const Next next = client->connection->Write();
    client->write_due = next != Next::kRest;
    if (next == Next::kAgain) Post([this, id] { Write(id); });
    if (next == Next::kWait)
      Await(client->socket, Descriptor::wait_write, [this, id] { Write(id); });
    if (next == Next::kHangUp) HangUp(id);
  }

  void HangUp(Id id) {
    Drop(id);
    Review();
  }

  void Drop(Id id) {
    wait_limit_.During([&] { clients_.erase(id); });
  }

  void Review() {
    service_.Review();
    if (!shutdown_deadline_) return;
    const bool late = Clock::now() > *shutdown_deadline_;
    while (late && !clients_.empty()) Drop(clients_.begin()->first);
    if (clients_.empty() && !service_.busy()) io_.stop();
  }

  void Tick() {
    const auto stall_timeout = budget_.limits().stall_timeout;
    std::vector<Id> overdue;
    for (const auto& [id, client] : clients_) {
      if (!client.connection->Tick(stall_timeout)) overdue.push_back(id);
    }
    for (const Id id : overdue) Drop(id);
    service_.Tick();
    Review();
    Clock::duration delay = service_.busy() || !clients_.empty() ? kBusyTick : kIdleTick;
    if (watchdog_) {
      FeedWatchdog();
      delay = std::min(delay, *watchdog_ / 4);
    }
    After(ticker_, delay, [this] { Tick(); });
  }

  void FeedWatchdog() {
    if (Clock::now() < watchdog_fed_at_ + *watchdog_ / 4) return;
    watchdog_fed_at_ = Clock::now();
    sd_notify(0, "WATCHDOG=1");
  }

  void AwaitSignal() {
    signals_.async_wait([this](ErrorCode error, int signal) {
      if (error) return;
      signal == SIGHUP ? Reload() : Shutdown();
      AwaitSignal();
    });
  }

  void Reload() {
    if (shutdown_deadline_) return;
    sd_notify(0, "RELOADING=1");
    const auto config = reload_();
    if (config) {
      service_.Configure(*config);
      Log(LogLevel::kInfo, "reloaded the config");
    } else {
      Log(LogLevel::kError, "keeping the old config: {}", config.error().message);
    }
    sd_notify(0, config ? "READY=1\nSTATUS=" : "READY=1\nSTATUS=The new config was refused");
  }

  void Shutdown() {
    if (shutdown_deadline_) {
      shutdown_deadline_ = Clock::time_point();  // A second signal does not wait for clients.
      return Review();
    }
    Log(LogLevel::kInfo, "shutting down");
    sd_notify(0, "STOPPING=1");
    shutdown_deadline_ = Clock::now() + kShutdownGrace;
    acceptor_.release();
    wait_limit_.During([&] { listener_.Close(); });
    service_.Shutdown();
    Review();
  }

  Budget budget_;
  WaitLimit wait_limit_;
  asio::io_context io_;
  Listener listener_;
  Launcher& launcher_;
  std::function<Result<Config>()> reload_;
  Descriptor acceptor_{io_, listener_.fd()};
  asio::signal_set signals_{io_, SIGTERM, SIGINT, SIGHUP};
  asio::steady_timer ticker_{io_};
  asio::steady_timer accept_pause_{io_};
  UniqueFd spare_ = OpenSpare();
  Descriptor doorbell_{io_, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};  // Of both mailboxes.
  Descriptor workers_{io_, fcntl(launcher_.doorbells(), F_DUPFD_CLOEXEC, 0)};
  Mailbox<ClientId> sendable_{doorbell_.native_handle()};
  Mailbox<message::ToServer> from_sources_{doorbell_.native_handle()};
  Service service_{{budget_, launcher_, from_sources_}};
  std::map<Id, Client> clients_;
  Id last_id_ = 0;
  std::optional<Clock::duration> watchdog_;
  Clock::time_point watchdog_fed_at_;
  std::optional<Clock::time_point> shutdown_deadline_;
};

}  // namespace

void Serve(Listener listener, Launcher& launcher, const Config& config,
           std::function<Result<Config>()> reload) {
  Server(std::move(listener), launcher, std::move(reload)).Run(config);
}

}  // namespace auxreel
