// One run of one of the daemon's recordings: the sink that decodes a source's batches for
// subscribers and rotating files, sheds trace when it falls behind, and tells the server how it
// goes. Owned by its SourceThread's thread.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/budget.h"
#include "daemon/mailbox.h"
#include "daemon/recording/messages.h"
#include "daemon/subscribers/subscriber_set.h"
#include "decoder/reader.h"
#include "recorder/rotating_files.h"

namespace auxreel {

enum class SourceKind { kKernel, kEmulator, kReplay };
SourceKind KindOf(const RecordingConfig& config);

class Recording final : public BatchSink, private SubscriberSet::Producer {
 public:
  using Clock = std::chrono::steady_clock;

  // What a recording needs of its thread, also in the middle of a batch.
  class Thread {
   public:
    virtual ~Thread() = default;
    virtual void ReadMail() = 0;  // May call Subscribe() and Stop().
    [[nodiscard]] virtual SourceStatus StatusOfSource() const = 0;
  };

  Recording(message::Id id, message::Start start, Budget& budget,
            Mailbox<message::ToServer>& server, Thread& thread);

  // These three only take note, so they are safe at any moment.
  void Open() { open_ = true; }
  void Subscribe(const Subscription& subscription) { subscribers_.Join(subscription); }
  void Stop(const Ending& ending);

  // Before the first batch. `notices` are the source's so far.
  Result<> Begin(std::shared_ptr<FileOpener> files, const std::vector<std::string>& notices);
  void Announce(const std::string& notice);
  Result<> OnBatch(Batch batch, const SourceStatus& source) override;

  // Leaves the tail to End(), so that the source can be closed first: a subscriber may be slow.
  Result<> Finish(const Result<>& outcome, const SourceStatus& source) override;

  // Delivers the tail and the end markers. Also without Begin().
  Ending End();

  [[nodiscard]] message::Id id() const { return id_; }
  [[nodiscard]] const RecordingConfig& config() const { return config_; }
  [[nodiscard]] bool open() const { return open_; }
  [[nodiscard]] bool begun() const { return begun_; }
  [[nodiscard]] bool stopping() const { return stop_.has_value(); }
  [[nodiscard]] bool finished() const { return outcome_.has_value(); }
  [[nodiscard]] bool StoppedFor(Clock::duration time) const;
  [[nodiscard]] const TaskTable& tasks() const { return reader_->tasks(); }

 private:
  [[nodiscard]] SubscriberSet::Backpressure AllowedBackpressure() const override;
  Result<> Heartbeat() override;

  [[nodiscard]] TracePolicy ChoosePolicy(const SourceStatus& source) const;
  std::chrono::nanoseconds TakeCpuTime();
  void SendCounts();

  const message::Id id_;
  const RecordingConfig config_;
  const SourceKind kind_;
  Budget& budget_;
  Mailbox<message::ToServer>& server_;
  Thread& thread_;

  std::unique_ptr<Reader> reader_;
  std::unique_ptr<RotatingFiles> files_;
  SubscriberSet subscribers_;

  bool open_ = false;
  bool begun_ = false;
  std::optional<Ending> stop_;
  Clock::time_point stopped_at_;
  std::optional<Result<>> outcome_;
  SourceStatus source_;           // As of the last batch.
  std::optional<bool> emulated_;  // Known from the first Session.
  Clock::time_point deadline_ = Clock::time_point::max();
  std::chrono::nanoseconds cpu_taken_until_{};
  double seconds_a_byte_ = 0;  // What trace has lately taken to decode and encode.
};

}  // namespace auxreel
