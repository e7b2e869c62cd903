// The daemon's books on the clients of one recording: who has yet to be told to the worker, and
// whose stream must be ended for it if it dies. Owned by the source's thread.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/budget.h"
#include "daemon/subscribers/subscriber.h"

namespace auxreel {

class RecordingClients {
 public:
  explicit RecordingClients(Account account) : account_(account) {}

  void Add(const Subscription& subscription);

  // Those that the worker has not heard of. `losses` are the recording's so far.
  std::vector<Joiner> TakeJoiners(const LossLedger& losses);

  // Does nothing to a client who is not one of these, or has a queue already.
  void Follow(ClientId client, std::unique_ptr<QueueReader> queue);

  // Without what the worker says of others.
  [[nodiscard]] std::vector<SubscriberCounts> OwnOnly(
      const std::vector<SubscriberCounts>& counts) const;

  // Once the worker is done or dead: ends each stream that it has not.
  void End(const std::string& recording, const Ending& ending, const LossLedger& losses);

 private:
  struct Client {
    Subscription subscription;
    std::optional<LossLedger> before;  // Set when the worker is told.
  };

  void ForgetThoseGone();

  const Account account_;
  std::map<ClientId, Client> clients_;
};

}  // namespace auxreel
