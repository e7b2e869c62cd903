// The far end of a Source: what a Run (recorder/run.h) gives its batches to. The decoder's Reader,
// the raw copy, the flight recorder and each of the daemon's recordings are one.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "proto/event/source.h"

namespace auxreel {

// Owned by the thread that pumps its Run. `source` is the source's status at that moment: how far
// behind the sink is, and what losses a file's writer has stored.
class BatchSink {
 public:
  virtual ~BatchSink() = default;

  // After a failure, no further batch comes.
  virtual Result<> OnBatch(Batch batch, const SourceStatus& source) = 0;

  // Writes the tail. Called exactly once, also after a failure: `outcome` is then the sink's own
  // error, or the source's. Fails only if the tail could not be written.
  virtual Result<> Finish(const Result<>& outcome, const SourceStatus& source) = 0;

  // Things that the user should know and that are no failure, each given once.
  virtual std::vector<std::string> TakeNotices() { return {}; }
};

}  // namespace auxreel
