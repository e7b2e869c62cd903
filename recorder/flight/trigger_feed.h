// Where the two halves of a flight recorder meet. Triggers needs rights and reads no program;
// FlightRecorder reads programs and needs no rights, so the daemon runs it in a worker.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/event/trigger.h"

namespace auxreel {

// Its times are CLOCK_MONOTONIC's.
struct FiredTrigger {
  Trigger trigger;
  Tsc freeze_began;  // The same for triggers that share a freeze.
};

// Owned by the thread that pumps the Run.
class TriggerFeed {
 public:
  virtual ~TriggerFeed() = default;

  // Each must be answered, in their order, by NewFile() and then Keep().
  virtual std::vector<FiredTrigger> TakeFired() = 0;

  // For the oldest trigger's snapshot. No descriptor if nobody wants a file.
  virtual Result<UniqueFd> NewFile() = 0;

  // Says where the snapshot went.
  virtual Result<std::string> Keep(const Result<>& written, bool incomplete) = 0;
};

}  // namespace auxreel
