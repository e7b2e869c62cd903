#include "daemon/server/queue_shares.h"

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "base/units.h"
#include "daemon/log.h"

namespace auxreel {
namespace {

// A member may always have this many in a recording, however many the others have there.
constexpr std::size_t kFewFilters = 2;

Account AccountOfListener(const Subscription& subscription) {
  return {subscription.member ? Account::Rank::kMember : Account::Rank::kAdmin, subscription.uid};
}

// Of the subscribers that `counts` picks.
template <typename Predicate>
std::vector<const StreamSpec*> DistinctStreams(const RecordingState& run, Predicate counts) {
  std::vector<const StreamSpec*> streams;
  for (const Subscription& each : run.subscribers) {
    const auto is_same = [&](const StreamSpec* stream) { return *stream == each.stream; };
    if (counts(each) && std::ranges::none_of(streams, is_same)) streams.push_back(&each.stream);
  }
  return streams;
}

std::uint64_t QueueShareOf(Account account, const Budget& budget) {
  return budget.MemoryLimit(account) / 4;
}

std::uint64_t LeftoverBytes(Account account, const RecordingTable& table) {
  std::uint64_t bytes = 0;
  for (const auto& each : table.leftovers()) bytes += each.uid == account.uid ? each.bytes : 0;
  return bytes;
}

}  // namespace

QueueLimits QueueLimitsOf(Account account, const RecordingTable& table, const Budget& budget,
                          bool joining) {
  const auto is_heard = [&](const auto& run) {
    return std::ranges::count(run.second->subscribers, account.uid, &Subscription::uid) > 0;
  };
  const std::size_t heard = std::ranges::count_if(table.runs(), is_heard) + (joining ? 1 : 0);
  const Limits limits = budget.limits();
  std::uint64_t share =
      budget.PressureOn(account).memory_is_short ? 0 : QueueShareOf(account, budget);
  share -= std::min(share, LeftoverBytes(account, table));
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

Result<> CheckLeftovers(Account account, const RecordingTable& table, const Budget& budget) {
  const std::uint64_t share = QueueShareOf(account, budget);
  if (LeftoverBytes(account, table) < share) return {};
  return Refuse(Refusal::kLimitReached,
                "your streams that have ended still hold your {} of queues.\n"
                "Read them to their end, or close them.",
                FormatSize(share));
}

Result<> CheckFilterCount(const Subscription& subscription, const Entry& entry,
                          const RecordingTable& table, const Limits& limits) {
  // Admins count together, and each member alone.
  const auto is_alike = [&](const Subscription& each) {
    return each.member == subscription.member && (!each.member || each.uid == subscription.uid);
  };
  const auto is_wanted = [&](const StreamSpec* stream) { return *stream == subscription.stream; };
  const RecordingState none;
  const RecordingState& here = entry.active() ? *entry.run : none;
  const std::vector<const StreamSpec*> own = DistinctStreams(here, is_alike);
  if (std::ranges::any_of(own, is_wanted)) return {};

  const bool crowded = subscription.member
                           ? own.size() >= kFewFilters &&
                                 DistinctStreams(here, std::mem_fn(&Subscription::member)).size() >=
                                     limits.Filters() / 2
                           : own.size() >= limits.Filters();
  if (crowded) {
    return Refuse(Refusal::kLimitReached,
                  "'{}' has as many distinct formats and filters as it may (max_filters).\n"
                  "Close one of yours, or ask for the same as one of them.",
                  entry.config.name);
  }
  if (!subscription.member) return {};
  std::size_t count = 0;
  for (const auto& [id, run] : table.runs()) count += DistinctStreams(*run, is_alike).size();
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
  for (const auto& each : table.leftovers()) {
    guests[each.uid].bytes += each.bytes;
    guests[each.uid].outboxes.push_back(each.outbox.get());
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
