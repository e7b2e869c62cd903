// The half of a flight recorder that needs rights: it keeps the probes in place, freezes the rings
// when one fires, and keeps the snapshots' files. It reads only what the kernel wrote.
//
//   batches      → ProbeManager, which asks a ProgramReader where probes go
//   uprobes, BPF → TriggerListener → freezes the source's overwrite rings → TakeFired()
//
// Threads: owned by the one that pumps the Run, but any may call Snapshot() and Counts(). The
// listener has a thread of its own.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernel-iface/capture/kernel_source.h"
#include "recorder/flight/probe_manager.h"
#include "recorder/flight/snapshot_folder.h"
#include "recorder/flight/trigger_feed.h"
#include "recorder/flight/trigger_listener.h"

namespace auxreel {

class Triggers final : public TriggerFeed {
 public:
  // Comes before the source, whose `kernel` options it adjusts: a command's probes must be in place
  // before its first instruction. `spec` is FlightSpec()'s. `files` and `programs` must outlive it.
  static Result<std::unique_ptr<Triggers>> Make(const CaptureSpec& spec,
                                                const FlightOptions& options,
                                                KernelSourceOptions& kernel, FileOpener& files,
                                                ProgramReader& programs);
  ~Triggers() override;

  // `first` is the source's first batch, which lists the processes that exist. Returns with their
  // probes in place, or with a notice of why they are not.
  Result<> Arm(Source& source, const Batch& first);

  // For each later batch: before it is delivered, and after.
  void Follow(const Batch& batch);
  void EndSweep();

  // The manual trigger. `taker`, if any, gets the file: it is called once, on any thread.
  void Snapshot(SnapshotTaker taker) { listener_->FireByHand(std::move(taker)); }

  [[nodiscard]] TriggerStatus Counts() const;
  std::vector<std::string> TakeNotices() { return std::exchange(notices_, {}); }

  // Where every call is timed, once the source has ended: the histogram, and the notices that tell
  // why it may lack some calls.
  [[nodiscard]] TriggerProbes::Durations ReadDurations() const {
    return probes_.probes()->ReadDurations();
  }
  [[nodiscard]] const std::vector<std::string>& doubts() const { return doubts_; }

  std::vector<FiredTrigger> TakeFired() override;
  Result<UniqueFd> NewFile() override;
  Result<std::string> Keep(const Result<>& written, bool incomplete) override;

 private:
  struct Unsorted {
    PerfTime time;
    Bytes record;
  };

  Triggers(CaptureSpec spec, FlightOptions options, const KernelSourceOptions& kernel,
           FileOpener& files, ProgramReader& programs);

  std::vector<TriggerHit> CallersWithKnownMaps();
  Result<std::string> Store(const Result<>& written, const SnapshotTaker& taker);
  void TellWhetherArmed();
  void NoteDoubt(std::string notice);
  [[nodiscard]] Result<> CheckAllTimed() const;

  const CaptureSpec spec_;
  const FlightOptions options_;
  ProbeManager probes_;
  std::optional<SnapshotFolder> folder_;
  std::optional<TriggerListener> listener_;

  std::shared_ptr<const Session> session_;
  std::vector<Unsorted> unsorted_;  // Side-band records, of which an older one may still come.
  PerfTime complete_until_;
  std::vector<TriggerHit> new_callers_;

  std::deque<TriggerListener::Fired> unanswered_;
  UniqueFd file_;  // The oldest one's.

  std::string told_state_;
  std::atomic<bool> armed_ = false;
  std::vector<std::string> notices_;
  std::vector<std::string> doubts_;
};

}  // namespace auxreel
