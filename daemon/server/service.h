// Answers requests: checks them against the access rules and the limits, and leaves the recordings
// to its RecordingTable. It knows nothing of sockets. Owned by the server's thread.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "daemon/access/rules.h"
#include "daemon/rate_limit.h"
#include "daemon/server/recording_table.h"
#include "daemon/server/requests.h"
#include "daemon/server/thread_executor.h"
#include "daemon/subscribers/outbox.h"

namespace auxreel {

class Service {
 public:
  explicit Service(Facilities facilities);

  void Configure(const Config& config);

  // Counts a client in, unless there are too many; and out again.
  Result<> Admit(const Peer& peer);
  void Release(const Peer& peer);

  // The reply goes to `outbox`, at once or when it is known.
  void Handle(std::string_view line, const Peer& peer, const std::shared_ptr<Outbox>& outbox);

  // Reads the inbox, and does what follows from it or has become due.
  void Review();

  // Review(), and the watch over memory and silent sources. Call it a few times a second while
  // busy().
  void Tick();

  // Stops every recording and refuses further requests.
  void Shutdown();

  [[nodiscard]] bool busy() const { return !table_.idle(); }
  [[nodiscard]] const RecordingTable& table() const { return table_; }

 private:
  struct Call {
    const Value& parameters;
    const Peer& peer;
    const std::shared_ptr<Outbox>& outbox;
  };

  // A `start` or a `stop` that is answered once it has happened.
  struct Pending {
    std::shared_ptr<const RecordingState> run;
    std::shared_ptr<Outbox> outbox;
    bool until_ended = false;
  };

  Result<> Dispatch(std::string_view line, const Peer& peer, const std::shared_ptr<Outbox>& outbox);
  Result<> Subscribe(const Call& call);
  Result<> Record(const Call& call);
  Result<> Start(const Call& call);
  Result<> Stop(const Call& call);
  Result<> Snapshot(const Call& call);
  Result<> Status(const Call& call);
  Result<> History(const Call& call);
  Result<> Fetch(const Call& call);

  // The recording whose files `peer` may read. Null for one of which only the files are left.
  Result<const Entry*> LookupKept(const std::string& name, const Peer& peer);

  Result<Entry*> Lookup(const std::string& name, const Peer& peer);
  Result<const Entry*> Create(Origin origin, RecordingConfig config, const Peer& peer,
                              std::optional<Subscription> first);
  [[nodiscard]] Account AccountOf(const Peer& peer) const;
  [[nodiscard]] Result<> CheckCount(const Peer& peer) const;
  [[nodiscard]] Subscription MakeSubscription(const Parameters& parameters, const Call& call,
                                              bool owner) const;
  void WatchMemory();

  Budget& budget_;
  Rules rules_;
  std::string state_dir_;
  Mailbox<message::ToServer>& inbox_;
  ThreadExecutor threads_;
  RecordingTable table_{threads_};
  std::vector<Pending> pending_;
  std::map<uid_t, unsigned> clients_by_user_;
  std::map<uid_t, RateLimit> request_time_;  // Of members, on this thread.
  unsigned clients_ = 0;
  const uid_t emulation_user_;
  std::uint64_t private_count_ = 0;
  std::chrono::steady_clock::time_point started_at_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point memory_fine_at_ = started_at_;
  std::chrono::steady_clock::time_point ticked_at_ = started_at_;
  bool shutting_down_ = false;
};

}  // namespace auxreel
