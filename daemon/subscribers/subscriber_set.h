// The subscribers of one recording, as the sink of its Reader. Each distinct stream is encoded
// once, and queued for all who asked for it. One who has no room loses whole chunks, then gets a
// gap that counts them and the task state again. Owned by the worker's main thread.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/rate_limit.h"
#include "daemon/subscribers/queue_writer.h"
#include "daemon/subscribers/subscriber.h"
#include "decoder/reader.h"
#include "proto/event/source.h"

namespace auxreel {

class SubscriberSet final : public EventSink {
 public:
  // A source that can wait does so for a subscriber with a full queue: for as long as it takes if
  // nobody else is waiting for events, and else once, for this long.
  static constexpr std::chrono::seconds kMaxWait{2};

  // What the set needs of its recording.
  class Producer {
   public:
    virtual ~Producer() = default;
    [[nodiscard]] virtual Backpressure AllowedBackpressure() const = 0;

    // Called at each flush and during a wait, and may call Join(). Its failure ends the decoding.
    virtual Result<> Heartbeat() = 0;
  };

  SubscriberSet(std::string recording, QueueMemory& memory, Producer& producer);
  ~SubscriberSet() override;

  // Each of `also` gets every event, whoever listens.
  void Begin(Reader& reader, std::vector<EventSink*> also);

  // Returns where its queue is. It gets its reply and the task state at the next flush.
  std::uint64_t Join(const Joiner& joiner);

  [[nodiscard]] std::size_t size() const;  // Without those who have hung up.
  [[nodiscard]] StageCounts counts() const { return {queued_ + lost_, queued_, lost_}; }
  [[nodiscard]] std::vector<SubscriberCounts> CountEach() const;

  // Reaches those who join later too.
  void Announce(const std::string& notice);

  // Before each batch. A recording that is `strained` would soon have to shed for everybody, so the
  // guest whose streams cost the most goes without samples first. `worked` is the time that the
  // last batch took.
  void SpareOthers(bool strained, std::chrono::nanoseconds worked);

  // Ends every stream.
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
  using Clock = std::chrono::steady_clock;
  struct Subscriber;
  struct Channel;

  struct Guest {
    RateLimit joining;  // Each join costs a copy of the task state.
    double cost = 0;    // Of encoding: recent seconds, as `worked_`.
  };

  template <typename Give>
  void GiveSamples(std::uint64_t count, Give give);

  bool HasRoom(Subscriber& subscriber);
  bool WaitForRoom(Subscriber& subscriber, std::size_t bytes);  // True if it has shrunk to that.
  bool TryToAdmit(const std::shared_ptr<Subscriber>& subscriber);
  void Admit(const std::shared_ptr<Subscriber>& subscriber);
  [[nodiscard]] bool OthersAreWaiting(const Subscriber& subscriber) const;

  const std::string recording_;
  QueueMemory& memory_;
  Producer& producer_;
  Reader* reader_ = nullptr;
  std::vector<EventSink*> also_;

  std::vector<std::shared_ptr<Subscriber>> everyone_;  // Until the daemon releases their queues.
  std::vector<std::shared_ptr<Subscriber>> joining_;
  bool ended_ = false;
  std::uint64_t queued_ = 0;
  std::uint64_t lost_ = 0;

  std::map<uid_t, Guest> guests_;
  double worked_ = 0;  // Seconds, of which older ones count for less.

  const Session* session_ = nullptr;
  PerfTime now_;  // Of the event that is being delivered.
  std::vector<std::unique_ptr<Channel>> channels_;
  std::vector<EventSink*> sinks_;
  std::vector<std::string> notices_;
};

}  // namespace auxreel
