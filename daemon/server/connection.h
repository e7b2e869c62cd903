// One client: reads its request, and sends it what its outbox holds. No call blocks; each says what
// to wait for. Owned by the server's thread.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "base/unique_fd.h"
#include "daemon/access/peer.h"
#include "daemon/server/service.h"
#include "daemon/server/wait_limit.h"
#include "daemon/subscribers/outbox.h"

namespace auxreel {

class Connection {
 public:
  using Clock = std::chrono::steady_clock;

  enum class Next {
    kAgain,   // There is more to do now, once the others have had their turn.
    kWait,    // For the socket.
    kRest,    // Until the outbox wakes us; after Read(), for good.
    kHangUp,  // The connection is over.
  };

  // The service must have admitted `peer`.
  Connection(int socket, Peer peer, Service& service, std::shared_ptr<Outbox> outbox);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  Next Read(WaitLimit& wait_limit);
  Next Write();

  // Whether a worker has queued something since Write() came to rest.
  [[nodiscard]] bool HasNews() const { return outbox_->HasNews(); }

  // Holds the client to its deadlines. False if the connection is over.
  bool Tick(std::chrono::nanoseconds stall_timeout);

 private:
  void Refuse(const Failure& failure);

  const int socket_;
  const Peer peer_;
  Service& service_;
  const std::shared_ptr<Outbox> outbox_;
  const Clock::time_point opened_at_ = Clock::now();
  Clock::time_point progress_at_ = opened_at_;
  std::string request_;
  bool answered_ = false;
};

}  // namespace auxreel
