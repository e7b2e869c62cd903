// The memory, the decoding time and the descriptors that recordings draw on, and whose they are.
//
// An account is held back only by what it spends itself, and by those that outrank it: the config,
// then the admins together, then each member. Thread-safe. It must outlive all that it hands out.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "base/quota.h"
#include "daemon/config/config.h"
#include "daemon/rate_limit.h"

namespace auxreel {

struct Account {
  enum class Rank { kConfig, kAdmin, kMember };

  [[nodiscard]] bool member() const { return rank == Rank::kMember; }
  bool operator==(const Account&) const = default;

  Rank rank = Rank::kConfig;
  uid_t uid = 0;
};

// In bytes.
struct MemoryUse {
  std::uint64_t worker = 0;  // Its own, with its files in memory.
  std::uint64_t shared = 0;  // The subscribers' queues; or a snapshot that is being sent.
  std::uint64_t source = 0;  // The batches that wait in the daemon.
  std::uint64_t queued = 0;  // Of `shared`, what has yet to be sent.

  [[nodiscard]] std::uint64_t total() const { return worker + shared + source; }
};

struct Pressure {
  bool cpu_is_near = false;  // Half of the savings are gone.
  bool cpu_is_over = false;
  bool memory_is_short = false;
};

class Budget {
 public:
  using Clock = std::chrono::steady_clock;

  // What one recording holds. It counts for as long as this object lives.
  class Holding {
   public:
    Holding(Budget& budget, Account account);
    Holding(const Holding&) = delete;
    Holding& operator=(const Holding&) = delete;
    ~Holding();

    // Fails if the account is over its memory, and this is the recording that has to go.
    Result<> SetMemory(const MemoryUse& memory);

   private:
    friend class Budget;

    Budget& budget_;
    const Account account_;
    MemoryUse memory_;
  };

  explicit Budget(const Limits& limits = {}) : limits_(limits) {}

  void SetLimits(const Limits& limits);
  [[nodiscard]] Limits limits() const;

  [[nodiscard]] std::uint64_t MemoryLimit(Account account) const;

  // What each recording is given, for its source's queue and for each of its caches.
  [[nodiscard]] std::size_t RecordingShare(Account account) const;

  // Reads how much the daemon's own process holds, without mapped files and the kernel's rings.
  void MeasureMemory();

  // Of the daemon and all its workers.
  [[nodiscard]] std::uint64_t memory() const;
  [[nodiscard]] std::uint64_t queued_bytes() const;
  [[nodiscard]] std::uint64_t MemoryOf(Account account) const;

  // Whether the account may take on more: a recording, a subscriber, or `bytes` of a snapshot.
  [[nodiscard]] Result<> CheckRoom(Account account, std::uint64_t bytes = 0) const;

  void ChargeCpu(Account account, std::chrono::nanoseconds used,
                 Clock::time_point now = Clock::now());
  [[nodiscard]] std::chrono::nanoseconds cpu_used() const;

  [[nodiscard]] Pressure PressureOn(Account account, Clock::time_point now = Clock::now()) const;

  // Null for all but members. Each may have half of what the other members leave of half of the
  // daemon's descriptors, so there are always some for the next.
  std::shared_ptr<Quota> DescriptorsOf(Account account);

  // The kernel's rings, in bytes. They are locked, and no part of any process's memory.
  std::shared_ptr<Quota> RingsOf(Account account);

 private:
  class MemberQuota;

  struct Member {
    RateLimit cpu;
    double recent_cpu = 0;  // In seconds, fading from `charged_at` on.
    Clock::time_point charged_at;
    std::uint64_t descriptors = 0;
    std::uint64_t ring_bytes = 0;

    [[nodiscard]] double RecentCpu(Clock::time_point now) const;
  };

  // These expect the lock to be held.
  [[nodiscard]] std::uint64_t LimitOf(Account account) const;
  [[nodiscard]] std::uint64_t Total() const;
  [[nodiscard]] std::uint64_t CountedAgainst(Account account) const;
  [[nodiscard]] Clock::duration CpuDebt(Account account, Clock::time_point now) const;

  mutable std::mutex mutex_;
  Limits limits_;
  std::set<const Holding*> holdings_;
  std::uint64_t own_memory_ = 0;
  std::map<uid_t, Member> members_;
  std::array<RateLimit, 3> cpu_up_to_rank_;  // Each is charged for its rank and those above.
  std::chrono::nanoseconds cpu_used_{};
};

}  // namespace auxreel
