#pragma once

#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "daemon/recording/catch_up.h"
#include "daemon/recording/recording.h"
#include "recorder/flight/flight_recorder.h"
#include "recorder/input.h"

namespace auxreel {

// A source, and the thread that feeds its batches to one recording, or to several that share PT.
// It ends with its source, or with its last recording. Thread-safe.
class Feeder {
 public:
  struct Plan {
    // Runs on the feeder's thread, since opening can take long.
    std::function<Result<Input>()> open;

    // Feeders that hold what this one needs, and must be over before it opens.
    std::vector<std::shared_future<void>> after;

    // Called, on the feeder's thread, when a recording has begun or ended.
    std::function<void()> changed;
  };

  Feeder(Plan plan, std::shared_ptr<Recording> first);
  Feeder(const Feeder&) = delete;
  Feeder& operator=(const Feeder&) = delete;
  ~Feeder();

  // False if the source is already ending.
  bool Add(std::shared_ptr<Recording> recording);

  // Ends one recording after its tail, and the source with the last.
  void Stop(Recording& recording, Ending ending);

  // The manual trigger. False unless the source is a flight recorder that runs.
  bool Snapshot(SnapshotTaker taker);

  // Those that have not ended.
  [[nodiscard]] std::vector<std::shared_ptr<Recording>> recordings() const;

  [[nodiscard]] bool ending() const;
  [[nodiscard]] std::shared_future<void> over() const { return over_; }
  [[nodiscard]] bool IsOver() const;

 private:
  void Run();
  Result<> Pump(Input& input);
  void BeginNewcomers(Input& input);
  void FeedAll(Batch batch, const SourceStatus& status);
  void End(const std::shared_ptr<Recording>& recording, const Result<>& result);
  void StopSourceIfUnwanted();
  [[nodiscard]] SourceStatus StatusOfSource() const;

  const Plan plan_;
  std::promise<void> finished_;
  const std::shared_future<void> over_ = finished_.get_future();

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Recording>> recordings_;
  Source* source_ = nullptr;
  bool ending_ = false;

  // The thread's own.
  std::vector<std::shared_ptr<Recording>> begun_;
  std::vector<std::string> notices_;
  CatchUp catch_up_;

  std::thread thread_;
};

}  // namespace auxreel
