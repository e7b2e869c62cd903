// How a subscriber's stream ends: in the worker as a rule, and in the daemon if the worker is gone.
// Any thread may call these.
#pragma once

#include <string>

#include "daemon/subscribers/subscriber.h"
#include "proto/event/loss_ledger.h"

namespace auxreel {

// Nobody can tell how much a worker had yet to deliver.
inline constexpr Gap kLostWithWorker{.cause = GapCause::kOverload};

struct StreamEnd {
  Bytes marker;       // In the stream's format, and not yet compressed.
  std::string frame;  // The last one, for a client who asked for frames.
};

// `losses` are the recording's, since the subscriber joined.
StreamEnd MakeStreamEnd(const Encoder& encoder, const StreamTotals& totals, const Ending& ending,
                        LossLedger losses);

// The reply to a client whose recording ended before it was taken in.
Failure EndedTooSoon(const std::string& recording, const Ending& ending);

// Takes no more from the worker, and gives the client what that has not: an end marker, or a reply.
void EndInWorkersPlace(const Subscription& subscription, const std::string& recording,
                       const Ending& ending, const LossLedger& losses);

}  // namespace auxreel
