#include "daemon/recording/recording_clients.h"

#include <utility>

#include "daemon/subscribers/stream_end.h"

namespace auxreel {

void RecordingClients::Add(const Subscription& subscription) {
  ForgetThoseGone();
  clients_.emplace(subscription.outbox->client(), Client{subscription});
}

void RecordingClients::ForgetThoseGone() {
  std::erase_if(clients_,
                [](const auto& client) { return client.second.subscription.outbox->abandoned(); });
}

std::vector<Joiner> RecordingClients::TakeJoiners(const LossLedger& losses) {
  ForgetThoseGone();
  std::vector<Joiner> joiners;
  for (auto& [id, client] : clients_) {
    if (client.before) continue;
    client.before = losses;
    const Subscription& wish = client.subscription;
    const bool guest = wish.member && account_ != Account{Account::Rank::kMember, wish.uid};
    joiners.push_back({id, wish.stream, wish.uid, wish.owner, guest, wish.outbox->framed()});
  }
  return joiners;
}

void RecordingClients::Follow(ClientId client, std::unique_ptr<QueueReader> queue) {
  const auto found = clients_.find(client);
  if (found != clients_.end() && queue) found->second.subscription.outbox->Follow(std::move(queue));
}

std::vector<SubscriberCounts> RecordingClients::OwnOnly(
    const std::vector<SubscriberCounts>& counts) const {
  std::vector<SubscriberCounts> own;
  for (const SubscriberCounts& each : counts) {
    if (own.size() < clients_.size() && clients_.contains(each.client)) own.push_back(each);
  }
  return own;
}

void RecordingClients::End(const std::string& recording, const Ending& ending,
                           const LossLedger& losses) {
  for (const auto& [id, client] : std::exchange(clients_, {})) {
    EndInWorkersPlace(client.subscription, recording, ending,
                      losses.Since(client.before.value_or(losses)));
  }
}

}  // namespace auxreel
