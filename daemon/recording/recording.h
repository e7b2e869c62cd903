// The daemon's part of one run of a recording: the sink that hands a source's batches to a worker.
// It serves the worker's requests, holds it to its budget, and tells the server how it goes.
// Owned by its SourceThread's thread.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/budget.h"
#include "daemon/mailbox.h"
#include "daemon/rate_limit.h"
#include "daemon/recording/load.h"
#include "daemon/recording/messages.h"
#include "daemon/recording/recording_clients.h"
#include "daemon/recording/worker_files.h"
#include "daemon/recording/worker_process.h"
#include "daemon/recording/worker_programs.h"
#include "kernel-iface/emulator/emulated_command.h"

namespace auxreel {

// What all recordings use. Each of these is thread-safe.
struct Facilities {
  Budget& budget;
  Launcher& launcher;
  Mailbox<message::ToServer>& server;
};

class Recording final : public BatchSink, private WorkerProcess::Host {
 public:
  using Clock = std::chrono::steady_clock;

  // What a recording needs of its thread, also in the middle of a batch.
  class Thread {
   public:
    virtual ~Thread() = default;
    virtual void ReadMail() = 0;  // May call Subscribe() and Stop().
    [[nodiscard]] virtual SourceStatus StatusOfSource() const = 0;
    [[nodiscard]] virtual bool IsShared() const = 0;
  };

  Recording(message::Id id, message::Start start, Facilities facilities, LiveAccess& live,
            Thread& thread);

  // These only take note, so they are safe at any moment.
  void Open() { open_ = true; }
  void Subscribe(const Subscription& subscription);
  void Stop(const Ending& ending);
  void Announce(const std::string& notice);

  // Comes first. The two that follow are for opening the source.
  Result<> StartWorker();
  [[nodiscard]] ProgramReader& programs() { return *programs_; }
  Result<FileRange> LocateSymbol(const std::string& file, std::string_view symbol);

  // Starts the command of an emulated recording, which runs until Finish() at most.
  Result<> StartCommand();

  // Before the first batch. `notices` are the source's so far. `triggers` last until Finish().
  Result<> Begin(const std::vector<std::string>& notices, TriggerFeed* triggers);

  Result<> OnBatch(Batch batch, const SourceStatus& source) override;

  // In the place of batches, for a source that the worker reads itself.
  Result<> Play();

  // Records that stand for all the batches so far.
  Result<Bytes> DescribeTasks();

  // Leaves the tail to End(), so that the source can be closed first: a subscriber may be slow.
  Result<> Finish(const Result<>& outcome, const SourceStatus& source) override;

  // For when its thread cannot go on. Counts as Finish().
  void Abort(const Error& error);

  // Delivers the tail and the end markers. Also without Begin().
  Ending End();

  [[nodiscard]] message::Id id() const { return id_; }
  [[nodiscard]] const RecordingConfig& config() const { return config_; }
  [[nodiscard]] Account account() const { return account_; }
  [[nodiscard]] bool open() const { return open_; }
  [[nodiscard]] bool begun() const { return begun_; }
  [[nodiscard]] bool stopping() const { return stop_.has_value(); }
  [[nodiscard]] bool finished() const { return outcome_.has_value(); }
  [[nodiscard]] bool StoppedFor(Clock::duration time) const;

 private:
  Result<> Oversee() override;
  [[nodiscard]] Clock::duration Patience() const override;
  void Serve(call::Request& request) override;

  Result<> Answer(const call::Alive& alive);
  call::News Answer(call::Report& report);
  Result<> Answer(const call::Notice& notice);
  Result<> Answer(const call::FollowQueue& follow);
  std::optional<int> Answer(const call::CheckCommand& check);

  template <typename Command>
  Result<> Order(Command command, int file = -1);

  call::News TakeNews();
  void ChargeCpu();
  Result<> MeasureMemory();
  void SendCounts();

  const message::Id id_;
  const RecordingConfig config_;
  const Account account_;
  const SourceKind kind_;
  const Facilities facilities_;
  LiveAccess& live_;
  Thread& thread_;

  // Queues that are still being sent keep it, after the recording is gone.
  const std::shared_ptr<Budget::Holding> holding_;
  Quota::Lease descriptors_;
  RecordingClients clients_;
  WorkerFiles files_;
  std::unique_ptr<WorkerProcess> worker_;
  std::optional<WorkerPrograms> programs_;
  TriggerFeed* triggers_ = nullptr;
  std::unique_ptr<EmulatedCommand> command_;

  bool open_ = false;
  bool begun_ = false;
  bool ending_ = false;
  std::optional<Ending> stop_;
  Clock::time_point stopped_at_ = Clock::time_point::max();
  bool asked_to_stop_ = false;  // And not only at the end of its duration.
  std::optional<Result<>> outcome_;
  Clock::time_point deadline_ = Clock::time_point::max();

  std::vector<std::string> notices_;  // That the worker has yet to hear.
  RateLimit notice_limit_;
  call::Tally tally_;    // As the worker last told it.
  SourceStatus source_;  // As of the last batch.
  call::Load load_;      // As the worker last heard it.
  MemoryUse memory_;
  Clock::time_point measured_at_;
  std::chrono::nanoseconds cpu_charged_{};
  DecodingCost cost_;
};

}  // namespace auxreel
