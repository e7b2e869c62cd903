#pragma once

#include <optional>

#include "proto/event/trigger.h"
#include "proto/perfdata/replay.h"

namespace auxreel {

// What fired, if the file is a flight recorder's snapshot.
inline std::optional<Trigger> TriggerOf(const ReplaySource& file) {
  for (const Attachment& attachment : file.attachments()) {
    if (attachment.kind() != OwnKind::kTrigger) continue;
    if (const auto payload = attachment.ReadAll()) return ParseTrigger(*payload);
  }
  return std::nullopt;
}

}  // namespace auxreel
