// What each user's subscriptions may hold, over all recordings: bytes in queues, and distinct
// streams, each of which has an encoder of its own. For the server's thread.
#pragma once

#include "daemon/budget.h"
#include "daemon/server/recording_table.h"

namespace auxreel {

// For each of the account's subscribers. Its share, less its leftovers, is split among the
// recordings that it hears, and with `joining` one more.
QueueLimits QueueLimitsOf(Account account, const RecordingTable& table, const Budget& budget,
                          bool joining);

// Brings the limits of every subscriber up to date.
void ShareOutQueues(const RecordingTable& table, const Budget& budget);

// Refuses an account whose leftovers take up its whole share.
Result<> CheckLeftovers(Account account, const RecordingTable& table, const Budget& budget);

// Refuses a stream that nobody has asked of `entry` yet, if there are too many.
Result<> CheckFilterCount(const Subscription& subscription, const Entry& entry,
                          const RecordingTable& table, const Limits& limits);

// For a daemon that is over its memory. If one member's queues in the recordings of others hold
// more than any member's own recordings do, hangs up on those clients and returns true.
bool EvictGreediestGuest(const RecordingTable& table, const Budget& budget);

}  // namespace auxreel
