// The sink that keeps a recording's recent batches, and writes them out when a trigger fires. It is
// not one among the others: the Run gives it every batch, and them only what it passes on.
//
//   batches     → RecordHistory → a snapshot's file, once all of its window has arrived
//   TriggerFeed ↗               → the Run's other sinks: side-band, and each window
//
// Owned by the thread that pumps the Run.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "base/result.h"
#include "kernel-iface/capture/kernel_source.h"
#include "proto/event/file_opener.h"
#include "proto/event/source.h"
#include "recorder/flight/condition.h"
#include "recorder/flight/program_reader.h"
#include "recorder/flight/trigger_feed.h"

namespace auxreel {

inline constexpr std::uint64_t kDefaultSnapshotDisk = std::uint64_t{1} << 30;

// What a flight recorder records for `spec`: Intel PT into overwrite rings where the host has it,
// else call chains; and the scheduler's events. Rings and rates suit the thresholds.
Result<CaptureSpec> FlightSpec(CaptureSpec spec, const FlightOptions& options,
                               const KernelSourceOptions& kernel);

// As far back as the snapshot of a call that is under way may have to reach.
std::chrono::nanoseconds HistoryLength(const FlightOptions& options);

// What to add to a time on CLOCK_MONOTONIC to get the records' time.
std::uint64_t ClockOffset(const Session& session);

class FlightRecorder : public BatchSink {
 public:
  // The history takes up to `max_bytes` of memory.
  static std::unique_ptr<FlightRecorder> Make(const FlightOptions& options, std::size_t max_bytes,
                                              std::shared_ptr<FileOpener> files);

  // Comes before the first OnBatch(), each of which passes on one batch or more.
  virtual void Connect(TriggerFeed& triggers, std::function<void(Batch)> next) = 0;

  // For Triggers. It knows the tasks of the history.
  virtual ProgramReader& programs() = 0;
};

}  // namespace auxreel
