#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>

#include "base/result.h"
#include "kernel-iface/capture/kernel_source.h"
#include "proto/event/file_opener.h"
#include "proto/event/source.h"
#include "recorder/flight/condition.h"
#include "recorder/flight/trigger_listener.h"

namespace auxreel {

// Records all the time and keeps little: when a trigger fires, it writes the window before it to a
// file. As a source it yields side-band records, and each window in a batch with its trigger.
// Snapshot() is the manual trigger.
class FlightRecorder : public Source {
 public:
  // Returns with the probes in place, or with a notice of why they are not. The window takes up to
  // `kernel.queue_bytes` of memory. With `member`, only that user's processes are probed.
  static Result<std::unique_ptr<FlightRecorder>> Open(const CaptureSpec& spec,
                                                      const FlightOptions& options,
                                                      KernelSourceOptions kernel,
                                                      std::shared_ptr<FileOpener> files,
                                                      std::optional<uid_t> member);

  // The manual trigger, for a caller that wants the file. `taker` is called once, on any thread.
  virtual void SnapshotFor(SnapshotTaker taker) = 0;
};

}  // namespace auxreel
