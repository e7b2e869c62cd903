// Answers a `snapshot` request once the file is there: a reply with its size, then its bytes.
// The answer is queued by the recording's thread.
#pragma once

#include <memory>
#include <string>

#include "daemon/budget.h"
#include "daemon/subscribers/outbox.h"
#include "recorder/flight/trigger_listener.h"

namespace auxreel {

SnapshotTaker SnapshotReply(std::string recording, std::shared_ptr<Outbox> outbox, Budget& budget);

}  // namespace auxreel
