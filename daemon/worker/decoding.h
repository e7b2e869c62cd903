// The worker's part of one run of a recording: the sink that decodes batches for subscribers,
// rotating files and kept profiles, as far as the daemon's news allows. Owned by the worker's main
// thread.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "daemon/subscribers/subscriber_set.h"
#include "daemon/worker/daemon_link.h"
#include "daemon/worker/remote_files.h"
#include "decoder/reader.h"
#include "recorder/history/profile_keeper.h"
#include "recorder/rotating_files.h"

namespace auxreel {

class Decoding final : public BatchSink, private SubscriberSet::Producer {
 public:
  // The references must outlive it.
  Decoding(const RecordingConfig& config, DaemonLink& daemon, QueueMemory& memory);

  // Before the first batch. `share` is what each of its caches may hold.
  Result<> Begin(std::shared_ptr<FileOpener> files, std::size_t share, const ImageLimits& images);

  // Safe at any moment.
  void Hear(const call::News& news);

  // Tells the daemon how it goes, and hears its news.
  void Report();

  // To the log, and to the subscribers.
  void Announce(std::string_view notice);

  Result<> OnBatch(Batch batch, const SourceStatus& source) override;

  // Leaves the tail to End(), which comes when the daemon has closed the source.
  Result<> Finish(const Result<>& outcome, const SourceStatus& source) override;

  // Delivers the tail and the end markers.
  void End(const Ending& ending);

  [[nodiscard]] call::Tally Count() const;
  [[nodiscard]] bool stopping() const { return stopping_; }

  // Records that bring an empty task table to the state of ours.
  [[nodiscard]] Bytes DescribeTasks() const;

 private:
  [[nodiscard]] Backpressure AllowedBackpressure() const override { return load_.backpressure; }
  Result<> Heartbeat() override;

  [[nodiscard]] TracePolicy ChoosePolicy() const;
  void PassNotices();

  const RecordingConfig& config_;
  DaemonLink& daemon_;
  QueueMemory& memory_;
  RemoteRotatingFolder folder_;

  std::unique_ptr<Reader> reader_;
  std::unique_ptr<RotatingFiles> files_;
  std::unique_ptr<ProfileKeeper> profiles_;
  SubscriberSet subscribers_;

  std::shared_ptr<const Session> session_;
  SourceStatus source_;  // As of the last batch.
  call::Load load_;
  bool stopping_ = false;
  bool decoding_ = false;
  DaemonLink::Clock::time_point heard_at_;
  std::chrono::nanoseconds last_batch_took_{};
};

}  // namespace auxreel
