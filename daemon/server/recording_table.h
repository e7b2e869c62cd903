// Decides when each of the daemon's recordings starts, is retried, shares PT, is displaced and
// stops. It has no thread and no clock: it acts through an Executor, and knows of a recording only
// what that has said in messages. Owned by the server's thread.
#pragma once

#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/access/rules.h"
#include "daemon/recording/messages.h"
#include "daemon/server/arbiter.h"

namespace auxreel {

enum class Origin { kConfig, kStarted, kPrivate };

// What the server knows of one run of a recording.
struct RecordingState {
  message::Id id = 0;
  message::Id source = 0;
  std::string name;
  std::string folder;
  Account account;

  std::set<message::Id> awaited;  // Sources that must close before it opens, to free PT.
  bool opened = false;
  std::optional<message::Begun> begun;
  bool stopping = false;
  std::optional<Ending> ending;
  message::Counts counts;

  // The clients that were passed on to it, until their streams end.
  std::vector<Subscription> subscribers;
  std::vector<std::shared_ptr<Outbox>> snapshots;

  [[nodiscard]] bool configured() const { return account.rank == Account::Rank::kConfig; }
  [[nodiscard]] std::optional<uid_t> user() const {
    return configured() ? std::nullopt : std::optional(account.uid);
  }
};

// A recording by name, across its runs.
struct Entry {
  Origin origin = Origin::kConfig;
  RecordingConfig config;
  Ownership ownership;

  std::shared_ptr<RecordingState> run;  // The latest.
  std::string refusal;                  // Why the latest try gave no run.
  bool stopped = false;                 // By a request: it stays so until another starts it.
  unsigned failures = 0;
  std::chrono::steady_clock::time_point launched_at;
  std::optional<std::chrono::steady_clock::time_point> retry_at;

  // Running, or about to be.
  [[nodiscard]] bool active() const { return run && !run->ending && !run->stopping; }

  // Why it is not running, or what is wrong with it. May be empty.
  [[nodiscard]] std::string Reason() const;
};

class RecordingTable {
 public:
  using Clock = std::chrono::steady_clock;

  // Where the sources run.
  class Executor {
   public:
    virtual ~Executor() = default;
    [[nodiscard]] virtual Clock::time_point Now() const = 0;

    // Makes the far end of a source, which opens nothing until it gets message::Open.
    virtual Result<> Spawn(message::Id source, const RecordingConfig& config,
                           LiveSettings settings) = 0;
    virtual void Send(message::Id source, message::ToThread message) = 0;

    // Stops the source without waiting for its far end, which is sent nothing more.
    virtual void Abandon(message::Id source) = 0;

    // After its message::SourceClosed.
    virtual void Reap(message::Id source) = 0;
  };

  explicit RecordingTable(Executor& executor) : executor_(executor) {}

  // Starts what is new, stops what is gone, and leaves alone what has not changed.
  void Configure(const Config& config);

  // Launches a recording that a request describes, in the place of any ended one of its name.
  Result<const Entry*> Add(Entry entry, LiveSettings settings, std::optional<Subscription> first);

  // Returns at once: whether the source opened shows later, in `entry.run`.
  Result<> Launch(Entry& entry, LiveSettings settings = {}, std::optional<Subscription> first = {});

  // Launches a recording that waits for its first subscriber.
  Result<> Subscribe(Entry& entry, Subscription subscription);
  Result<> Snapshot(const Entry& entry, std::shared_ptr<Outbox> outbox);

  // Forgets the entry too, unless it is from the config.
  void Stop(Entry& entry, const Ending& ending);
  void StopAll(const Ending& ending);

  // The newest of the member whose recordings hold the most memory; or else the newest of an admin,
  // or of the config.
  void StopLeastImportant(const Ending& ending);

  void Receive(message::ToServer message);

  // Does what has become due: retries, and the end of recordings that nobody listens to.
  void Review();

  [[nodiscard]] Entry* Find(const std::string& name);
  [[nodiscard]] const std::list<Entry>& entries() const { return entries_; }

  // Those that have not ended. One that is stopping may have no entry any more.
  using Runs = std::map<message::Id, std::shared_ptr<RecordingState>>;
  [[nodiscard]] const Runs& runs() const { return runs_; }

  // A member's stream from a recording of another's that is over, until the client hangs up. None
  // of its memory is given back before then, however much has been read.
  struct Leftover {
    uid_t uid = 0;
    std::shared_ptr<Outbox> outbox;
    std::uint64_t bytes = 0;  // Unsent when it was over.
  };
  [[nodiscard]] const std::vector<Leftover>& leftovers() const { return leftovers_; }

  // How many recordings hold a worker or a thread for this user, also those that are ending.
  [[nodiscard]] std::size_t CountOf(uid_t user) const;

  // Every source has closed, or has been given up.
  [[nodiscard]] bool idle() const { return sources_.empty(); }
  [[nodiscard]] bool has_stuck_sources() const { return !stuck_.empty(); }

  // The names of the others on the same source.
  [[nodiscard]] std::vector<std::string> SharersOf(const RecordingState& run) const;

  // Ends the recordings of each source from which nothing has been heard for `limit`, or for a
  // third of that if it is to end. Its thread is stuck in the kernel, as on a dead file system.
  void GiveUpOnSilent(std::chrono::nanoseconds limit);

 private:
  struct SourceState {
    std::string first_name;
    std::optional<PtClaim> claim;
    std::optional<uid_t> user;
    std::optional<Clock::time_point> heard_at;  // From when it may open.
    bool ended = false;
  };

  // Finds the source for `run`: one that it can share, or a new one.
  Result<> Place(RecordingState& run, const RecordingConfig& config, LiveSettings settings);
  void OpenWhatIsReady();
  void StopRun(RecordingState& run, const Ending& ending);
  void RetireSubscribers(RecordingState& run);
  void OnEnded(RecordingState& run, const Ending& ending);
  void OnClosed(message::Id source);
  void GiveUp(message::Id source, std::chrono::nanoseconds silence);
  void Forget(message::Id source, const Ending& ending);

  [[nodiscard]] std::vector<std::shared_ptr<RecordingState>> RunsOn(message::Id source) const;
  [[nodiscard]] bool IsEnding(message::Id source) const;
  [[nodiscard]] PtHolder HolderOf(message::Id source) const;

  Executor& executor_;
  std::list<Entry> entries_;
  Runs runs_;
  std::vector<Leftover> leftovers_;
  std::map<message::Id, SourceState> sources_;
  std::map<message::Id, std::optional<uid_t>> stuck_;  // Given up, and not closed: whose each is.
  message::Id last_id_ = 0;
};

}  // namespace auxreel
