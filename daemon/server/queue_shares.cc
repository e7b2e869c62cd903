#include "daemon/server/queue_shares.h"

#include <algorithm>
#include <map>
#include <vector>

#include "daemon/log.h"

namespace auxreel {
namespace {

// An encoder with its caches takes about half of this.
constexpr std::uint64_t kMemoryPerFilter = 4 << 20;

Account AccountOfListener(const Subscription& subscription) {
  return {subscription.member ? Account::Rank::kMember : Account::Rank::kAdmin, subscription.uid};
}

// Those of the subscribers who are charged as `like` is: one member, or the admins together.
std::vector<const StreamSpec*> DistinctStreams(const RecordingState& run,
                                               const Subscription& like) {
  std::vector<const StreamSpec*> streams;
  for (const Subscription& each : run.subscribers) {
    const auto is_same = [&](const StreamSpec* stream) { return *stream == each.stream; };
    const bool alike = each.member == like.member && (!like.member || each.uid == like.uid);
    if (alike && std::ranges::none_of(streams, is_same)) streams.push_back(&each.stream);
  }
  return streams;
}

}  // namespace

QueueLimits QueueLimitsOf(Account account, const RecordingTable& table, const Budget& budget,
                          bool joining) {
  const auto is_heard = [&](const auto& run) {
    return std::ranges::count(run.second->subscribers, account.uid, &Subscription::uid) > 0;
  };
  const std::size_t heard = std::ranges::count_if(table.runs(), is_heard) + (joining ? 1 : 0);
  const Limits limits = budget.limits();
  const std::uint64_t share =
      budget.PressureOn(account).memory_is_short ? 0 : budget.MemoryLimit(account) / 4;
  return {.room = limits.subscriber_buffer,
          .user_room = share / std::max<std::size_t>(heard, 1),
          .least_room = limits.max_memory / 8 / limits.max_clients};
}

void ShareOutQueues(const RecordingTable& table, const Budget& budget) {
  std::map<uid_t, QueueLimits> by_user;
  for (const auto& [id, run] : table.runs()) {
    for (const Subscription& each : run->subscribers) {
      const auto [limits, is_new] = by_user.try_emplace(each.uid);
      if (is_new) {
        limits->second = QueueLimitsOf(AccountOfListener(each), table, budget, /*joining=*/false);
      }
      each.outbox->SetLimits(limits->second);
    }
  }
}

Result<> CheckFilterCount(const Subscription& subscription, const Entry& entry,
                          const RecordingTable& table, const Limits& limits) {
  const auto is_wanted = [&](const StreamSpec* stream) { return *stream == subscription.stream; };
  std::vector<const StreamSpec*> here;
  if (entry.active()) here = DistinctStreams(*entry.run, subscription);
  if (std::ranges::any_of(here, is_wanted)) return {};
  if (!subscription.member) {
    if (here.size() < limits.max_memory / kMemoryPerFilter) return {};
    return Refuse(Refusal::kLimitReached,
                  "'{}' has {} distinct formats and filters, which is its limit.\n"
                  "Ask for the same as another subscriber, or raise max_memory.",
                  entry.config.name, here.size());
  }
  std::size_t count = 0;
  for (const auto& [id, run] : table.runs()) count += DistinctStreams(*run, subscription).size();
  if (count < limits.max_filters_per_user) return {};
  return Refuse(Refusal::kLimitReached,
                "you have {} distinct formats and filters, which is the limit "
                "(max_filters_per_user).\nClose one, or ask for the same as one of them.",
                count);
}

bool EvictGreediestGuest(const RecordingTable& table, const Budget& budget) {
  struct Guest {
    std::uint64_t bytes = 0;
    std::vector<Outbox*> outboxes;
  };
  std::map<uid_t, Guest> guests;
  std::uint64_t most_of_an_owner = budget.limits().subscriber_buffer;
  for (const auto& [id, run] : table.runs()) {
    if (run->account.member()) {
      most_of_an_owner = std::max(most_of_an_owner, budget.MemoryOf(run->account));
    }
    for (const Subscription& each : run->subscribers) {
      if (!each.member || AccountOfListener(each) == run->account) continue;
      guests[each.uid].bytes += each.outbox->bytes();
      guests[each.uid].outboxes.push_back(each.outbox.get());
    }
  }
  const auto greediest =
      std::ranges::max_element(guests, {}, [](const auto& guest) { return guest.second.bytes; });
  if (greediest == guests.end() || greediest->second.bytes <= most_of_an_owner) return false;
  LogFor(greediest->first, LogLevel::kWarning,
         "dropped the subscribers of uid {}: the daemon is over its memory cap, and they hold most",
         greediest->first);
  for (Outbox* outbox : greediest->second.outboxes) outbox->Evict();
  return true;
}

}  // namespace auxreel
