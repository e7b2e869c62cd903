// The subscribers of one recording, as the sink of its Reader. Each distinct stream is encoded
// once, and queued for all who asked for it. One who has no room loses whole chunks, then gets a
// gap that counts them and the task state again. Owned by the recording's thread.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "daemon/subscribers/subscriber.h"
#include "decoder/reader.h"

namespace auxreel {

class SubscriberSet final : public EventSink {
 public:
  // A source that can wait does so for a subscriber with a full queue: for as long as it takes if
  // nobody else is waiting for events, and else once, for this long.
  static constexpr std::chrono::seconds kMaxWait{2};

  // How long the source can wait just now: not at all, for kMaxWait, or for as long as it takes.
  enum class Backpressure { kNone, kLittle, kAny };

  // What the set needs of its recording.
  class Producer {
   public:
    virtual ~Producer() = default;
    [[nodiscard]] virtual Backpressure AllowedBackpressure() const = 0;

    // Called at each flush and during a wait, and may call Join(). Its failure ends the decoding.
    virtual Result<> Heartbeat() = 0;
  };

  SubscriberSet(std::string recording, Budget& budget, Producer& producer);
  ~SubscriberSet() override;

  // `also`, if any, gets every event, whoever listens.
  void Begin(Reader& reader, EventSink* also);

  // The subscriber gets its reply and the task state at the next flush. Does nothing after End().
  void Join(const Subscription& subscription);

  [[nodiscard]] std::size_t size() const;  // Without those who have hung up.
  [[nodiscard]] StageCounts counts() const { return {queued_ + lost_, queued_, lost_}; }
  [[nodiscard]] std::vector<SubscriberCounts> CountEach() const;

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
  struct Channel;

  bool HasRoom(Subscriber& subscriber, std::size_t room);
  bool WaitForRoom(Subscriber& subscriber,
                   std::size_t bytes);  // True if its queue has shrunk to that.
  void Admit(const std::shared_ptr<Subscriber>& subscriber);
  [[nodiscard]] bool OthersAreWaiting(const Subscriber& subscriber) const;

  const std::string recording_;
  Budget& budget_;
  Producer& producer_;
  Reader* reader_ = nullptr;
  EventSink* also_ = nullptr;

  std::vector<std::shared_ptr<Subscriber>> everyone_;
  std::vector<std::shared_ptr<Subscriber>> joining_;
  bool ended_ = false;
  std::uint64_t queued_ = 0;
  std::uint64_t lost_ = 0;

  const Session* session_ = nullptr;
  PerfTime now_;  // Of the event that is being delivered.
  std::vector<std::unique_ptr<Channel>> channels_;
  std::vector<EventSink*> sinks_;
  std::vector<std::string> notices_;
};

}  // namespace auxreel
