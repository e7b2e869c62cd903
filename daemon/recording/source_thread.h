// A source, and the thread that runs it: the far end of the server's messages. Its Run feeds one
// recording, or several that share PT, and ends with the source or with the last of them. A replay
// or an emulated command has no Run here, since its worker reads it.
//
// The server's thread owns the object, and only posts to it or abandons it; all else in it is the
// thread's own. The thread reads its mail at every batch, and all the while that it waits for a
// worker. A live source yields a batch at least every 100 ms.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "daemon/recording/catch_up.h"
#include "daemon/recording/recording.h"
#include "recorder/run.h"

namespace auxreel {

class SourceThread final : private Recording::Thread {
 public:
  // `config` is the first recording's, and says what to open.
  SourceThread(message::Id id, RecordingConfig config, LiveSettings settings,
               Facilities facilities);
  SourceThread(const SourceThread&) = delete;
  SourceThread& operator=(const SourceThread&) = delete;

  // Stops what still runs, and waits for its tail.
  ~SourceThread() override;

  void Post(message::ToThread&& message) { inbox_.Post(std::move(message)); }

  // For a thread that is stuck: stops the source without its help, which frees PT.
  void Abandon();

 private:
  using Recordings = std::list<Recording>;

  void ReadMail() override;
  [[nodiscard]] SourceStatus StatusOfSource() const override;
  [[nodiscard]] bool IsShared() const override { return recordings_.size() > 1; }

  void Main(LiveSettings settings);
  Result<> Record(LiveSettings settings);
  Result<> OpenSource(Recording& first, LiveSettings settings);
  void CloseSource();
  void Handle(message::ToThread& message, Recording& recording);
  void Pump();
  bool BetweenBatches(Run& run);
  Result<> Begin(Recording& recording);
  void StopSourceIfUnwanted();
  Recordings::iterator End(Recordings::iterator recording);

  const message::Id id_;
  const RecordingConfig config_;
  const Facilities facilities_;
  Mailbox<message::ToThread> inbox_;

  std::mutex stoppable_mutex_;
  Source* stoppable_ = nullptr;  // For Abandon().

  bool ending_ = false;  // The source has been stopped, or has ended.
  LiveAccess live_;
  std::optional<Input> input_;
  Recordings recordings_;  // Mail adds to them while one is being fed, hence a list.
  std::vector<std::string> notices_;
  CatchUp catch_up_;

  std::thread thread_;
};

}  // namespace auxreel
