// Answers a `snapshot` request once the file is there: a reply with its size, then its bytes.
#pragma once

#include <memory>
#include <string>

#include "daemon/budget.h"
#include "daemon/subscribers/outbox.h"
#include "recorder/flight/trigger_listener.h"

namespace auxreel {

// A member's snapshot is a file in memory, and counts against `account` until it has been sent.
SnapshotTaker SnapshotReply(std::string recording, std::shared_ptr<Outbox> outbox, Budget& budget,
                            Account account);

}  // namespace auxreel
