#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "daemon/budget.h"
#include "daemon/config/config.h"
#include "daemon/recording/rotating_files.h"
#include "daemon/subscribers/subscriber_set.h"
#include "decoder/pipeline/pipeline.h"
#include "recorder/input.h"
#include "recorder/programs.h"

namespace auxreel {

enum class SourceKind { kKernel, kEmulator, kReplay };
SourceKind KindOf(const RecordingConfig& config);

struct RecordingStatus {
  bool begun = false;
  bool stopping = false;
  std::optional<Ending> ending;
  bool emulated = false;
  StageCounts drain;    // Bytes.
  StageCounts decode;   // Bytes of trace.
  StageCounts deliver;  // Samples, summed over the subscribers.
  StageCounts files;    // Samples.
  LossLedger totals;
  std::optional<TriggerStatus> triggers;
  std::vector<std::string> notices;  // From its start.
  std::string problem;               // Something that is wrong and has not ended it.
};

// One run of one of the daemon's recordings, from a source's batches to subscribers and files.
class Recording {
 public:
  using Clock = std::chrono::steady_clock;

  Recording(RecordingConfig config, Budget& budget);

  // Any thread may call these.

  [[nodiscard]] const RecordingConfig& config() const { return config_; }
  [[nodiscard]] SubscriberSet& audience() { return audience_; }
  [[nodiscard]] RecordingStatus Status() const;

  // When its thread last showed that it is at work.
  [[nodiscard]] Clock::time_point last_pulse() const { return last_pulse_; }

  // Notes that it should end, and why. The first reason counts.
  void AskToStop(Ending ending);
  [[nodiscard]] std::optional<Clock::time_point> stop_asked_at() const;

  // The rest is for the thread of its Feeder.

  // `source` gives the source's status at any moment, and an empty one once it has been stopped.
  Result<> Begin(std::shared_ptr<FileOpener> files, const std::vector<std::string>& notices,
                 std::function<SourceStatus()> source);
  [[nodiscard]] const TaskTable& tasks() const { return programs_->tasks; }
  void Announce(const std::string& notice);

  // `source` tells how far behind we are.
  Result<> Feed(Batch batch, const SourceStatus& source);

  // Delivers the tail and the end markers, and frees all but the counts.
  void End(const Result<>& result);

 private:
  [[nodiscard]] TracePolicy ChoosePolicy(const SourceStatus& source);
  [[nodiscard]] SubscriberSet::Backpressure LeewayOf(const SourceStatus& source) const;
  std::chrono::nanoseconds ChargeCpu();
  Result<> Pulse();

  const RecordingConfig config_;
  const SourceKind kind_;
  Budget& budget_;
  SubscriberSet audience_;

  mutable std::mutex mutex_;
  RecordingStatus status_;
  std::optional<Ending> asked_ending_;
  std::optional<Clock::time_point> stop_asked_at_;
  std::atomic<Clock::time_point> last_pulse_ = Clock::now();

  std::unique_ptr<Programs> programs_;
  std::unique_ptr<RotatingFiles> files_;
  std::unique_ptr<Pipeline> pipeline_;
  bool letters_checked_ = false;  // Against the first Session.
  Clock::time_point deadline_ = Clock::time_point::max();
  std::chrono::nanoseconds cpu_charged_until_{};
  double seconds_a_byte_ = 0;  // What trace has lately taken to decode and encode.
};

}  // namespace auxreel
