// The sink that keeps a recording's recent batches, and writes them out when a trigger fires. It is
// not one among the others: the Run gives it every batch, and them only what it passes on.
//
//   uprobes, BPF → TriggerListener → freezes the source's overwrite rings
//   batches      → RecordHistory   → a snapshot's file, once all of its window has arrived
//                                  → the Run's other sinks: side-band, and each window
//
// Threads: owned by the one that pumps the Run, but any may call Snapshot() and Counts(). The
// listener has a thread of its own.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>

#include "base/result.h"
#include "kernel-iface/capture/kernel_source.h"
#include "proto/event/file_opener.h"
#include "proto/event/source.h"
#include "recorder/flight/condition.h"
#include "recorder/flight/trigger_listener.h"

namespace auxreel {

// What a flight recorder records for `spec`: Intel PT into overwrite rings where the host has it,
// else call chains; and the scheduler's events. Rings and rates suit the thresholds.
Result<CaptureSpec> FlightSpec(CaptureSpec spec, const FlightOptions& options,
                               const KernelSourceOptions& kernel);

class FlightRecorder : public BatchSink {
 public:
  // Comes before the source, whose `kernel` options it adjusts: a command's probes must be in place
  // before its first instruction. `spec` is FlightSpec()'s. The history takes up to
  // `kernel.queue_bytes` of memory. With `member`, only that user's processes are probed.
  static Result<std::unique_ptr<FlightRecorder>> Make(const CaptureSpec& spec,
                                                      const FlightOptions& options,
                                                      KernelSourceOptions& kernel,
                                                      std::shared_ptr<FileOpener> files,
                                                      std::optional<uid_t> member);

  // Takes the source's first batch, which lists the processes that exist. Returns with their probes
  // in place, or with a notice of why they are not.
  virtual Result<> Arm(Source& source) = 0;

  // Comes before the first OnBatch(), each of which passes on one batch or more.
  virtual void PassOnTo(std::function<void(Batch)> next) = 0;

  // The manual trigger. `taker`, if any, gets the file: it is called once, on any thread.
  virtual void Snapshot(SnapshotTaker taker) = 0;

  [[nodiscard]] virtual TriggerStatus Counts() const = 0;
};

}  // namespace auxreel
