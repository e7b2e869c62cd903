#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "daemon/subscribers/channel.h"
#include "daemon/subscribers/subscriber.h"
#include "proto/event/source.h"

namespace auxreel {

// The subscribers of one recording, as the sink of its pipeline. Owned by the recording's thread,
// except where it says otherwise.
class SubscriberSet final : public EventSink, private Channel::Host {
 public:
  // A source that can wait does so for a subscriber with a full queue: for as long as it takes if
  // nobody else is waiting for events, and else once, for this long.
  static constexpr std::chrono::seconds kPatience{2};

  // How long the source can wait just now: not at all, for kPatience, or for as long as it takes.
  enum class Backpressure { kNone, kLittle, kAny };

  struct Stage {
    Programs* programs = nullptr;
    std::function<Backpressure()> leeway;
    EventSink* also = nullptr;  // Gets every event, whoever listens.

    std::function<const LossLedger&()> totals;

    // Called at each flush and during a wait. Its failure ends the decoding.
    std::function<Result<>()> pulse;
  };

  SubscriberSet(std::string recording, Budget& budget)
      : recording_(std::move(recording)), budget_(budget) {}

  // Any thread may call these.

  // The subscriber gets its reply and the task state at the next flush. False after End().
  bool Join(const std::shared_ptr<Subscriber>& subscriber);
  [[nodiscard]] std::vector<std::shared_ptr<const Subscriber>> Subscribers() const;
  [[nodiscard]] StageCounts counts() const;

  // The recording is ending, so no subscriber may keep it waiting for long.
  void Hurry() { hurry_ = true; }

  void Begin(Stage stage) { stage_ = std::move(stage); }

  // Reaches those who join later too.
  void Announce(const std::string& notice);

  // Ends every stream. Also without Begin(), for a recording that could not start.
  void End(const Ending& ending);

  void OnSession(const Session& session) override;
  void OnSideband(const SidebandEvent& event) override;
  void OnSample(const SampleEvent& event) override;
  void OnBranches(const BranchRun& run) override;
  void OnGap(const Gap& gap) override;
  void OnTrigger(const Trigger& trigger) override;
  Result<> Flush() override;

  // Takes in those who have joined, and lets go of those who have left.
  void Review();

 private:
  bool WaitForRoom(Subscriber& subscriber, std::size_t bytes) override;
  void Count(std::uint64_t queued, std::uint64_t lost) override;
  [[nodiscard]] PerfTime now() const override { return now_; }

  void Admit(const std::shared_ptr<Subscriber>& subscriber);
  [[nodiscard]] bool OthersAreWaiting(const Subscriber& subscriber) const;

  const std::string recording_;
  Budget& budget_;

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Subscriber>> everyone_;
  std::vector<std::shared_ptr<Subscriber>> joining_;
  bool ended_ = false;

  std::atomic<bool> hurry_ = false;
  std::atomic<std::uint64_t> queued_ = 0;
  std::atomic<std::uint64_t> lost_ = 0;

  Stage stage_;
  const Session* session_ = nullptr;
  PerfTime now_;
  std::vector<std::unique_ptr<Channel>> channels_;
  std::vector<EventSink*> sinks_;
  std::vector<std::string> notices_;
};

}  // namespace auxreel
