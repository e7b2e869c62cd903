#include "daemon/budget.h"

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "proto/wire/protocol.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kMaxRecordingShare = std::uint64_t{64} << 20;

// Recent use of the CPU fades to a third in this time.
constexpr std::chrono::duration<double> kCpuMemory{2};

// When all together use too much, those members give way who use this much of what the busiest
// does.
constexpr double kAmongTheBusiest = 0.8;

std::uint64_t Minus(std::uint64_t a, std::uint64_t b) { return a - std::min(a, b); }

std::optional<std::uint64_t> PrivateResidentBytes() {
  const std::string text = ReadFile("/proc/self/statm").value_or("");
  const auto pages = Split(text, ' ');
  if (pages.size() < 3) return std::nullopt;
  const std::uint64_t resident = ParseUnsigned(pages[1]).value_or(0);
  const std::uint64_t shared = ParseUnsigned(pages[2]).value_or(0);
  return Minus(resident, shared) * static_cast<std::uint64_t>(getpagesize());
}

bool IsNear(std::uint64_t used, std::uint64_t limit) { return used > limit / 8 * 7; }

}  // namespace

class Budget::MemberQuota final : public Quota {
 public:
  using Counter = std::uint64_t Member::*;

  MemberQuota(Budget& budget, uid_t uid, Counter counter)
      : budget_(budget), uid_(uid), counter_(counter) {}

  [[nodiscard]] std::uint64_t left() const override {
    const std::lock_guard lock(budget_.mutex_);
    return Minus(Limit(), used());
  }

  Result<Lease> Take(std::uint64_t amount) override {
    {
      const std::lock_guard lock(budget_.mutex_);
      if (amount > Minus(Limit(), used())) return Exhausted();
      used() += amount;
    }
    return Lease(&budget_, [self = *this, amount](const void*) {
      const std::lock_guard lock(self.budget_.mutex_);
      self.used() -= amount;
    });
  }

 private:
  [[nodiscard]] std::uint64_t& used() const { return budget_.members_[uid_].*counter_; }

  [[nodiscard]] std::uint64_t Limit() const {
    if (counter_ == &Member::ring_bytes) return budget_.limits_.MemoryPerUser();
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    std::uint64_t pool = files.rlim_cur / 2;
    for (const auto& [uid, member] : budget_.members_) {
      if (uid != uid_) pool = Minus(pool, member.descriptors);
    }
    return pool / 2;
  }

  [[nodiscard]] Failure Exhausted() const {
    if (counter_ == &Member::ring_bytes) {
      return Refuse(Refusal::kLimitReached,
                    "your recordings' buffers would take over {} (max_memory_per_user).\n"
                    "Stop one, or use a smaller -m or --aux-size.",
                    FormatSize(Limit()));
    }
    return Refuse(Refusal::kLimitReached,
                  "your recordings would take over {} of the daemon's descriptors, which is your "
                  "share.\nStop one, or record fewer threads or events.",
                  FormatCount(Limit()));
  }

  Budget& budget_;
  uid_t uid_;
  Counter counter_;
};

Budget::Holding::Holding(Budget& budget, Account account) : budget_(budget), account_(account) {
  const std::lock_guard lock(budget_.mutex_);
  budget_.holdings_.insert(this);
}

Budget::Holding::~Holding() {
  const std::lock_guard lock(budget_.mutex_);
  budget_.holdings_.erase(this);
}

Result<> Budget::Holding::SetMemory(const MemoryUse& memory) {
  const std::lock_guard lock(budget_.mutex_);
  memory_ = memory;
  const std::uint64_t limit = budget_.LimitOf(account_);
  if (!account_.member()) {
    // Where it takes several to pass the cap, the server chooses among them.
    if (memory.worker <= limit) return {};
    return Fail("its worker went over the daemon's memory cap of {}.\nRaise max_memory.",
                FormatSize(limit));
  }
  const auto is_larger = [&](const Holding* other) {
    return other->account_ == account_ && other->memory_.worker > 0 &&
           other->memory_.total() > memory.total();
  };
  if (budget_.CountedAgainst(account_) <= limit ||
      std::ranges::any_of(budget_.holdings_, is_larger)) {
    return {};
  }
  return Fail(
      "your recordings went over their memory of {}, and this one held the most.\n"
      "Record less at once, or have max_memory_per_user raised.",
      FormatSize(limit));
}

void Budget::SetLimits(const Limits& limits) {
  const std::lock_guard lock(mutex_);
  if (limits.max_decode_cpu != limits_.max_decode_cpu) cpu_up_to_rank_ = {};
  if (limits.DecodeCpuPerUser() != limits_.DecodeCpuPerUser()) {
    for (auto& [uid, member] : members_) member.cpu = {};
  }
  limits_ = limits;
}

Limits Budget::limits() const {
  const std::lock_guard lock(mutex_);
  return limits_;
}

std::uint64_t Budget::LimitOf(Account account) const {
  return account.member() ? limits_.MemoryPerUser() : limits_.max_memory;
}

std::uint64_t Budget::MemoryLimit(Account account) const {
  const std::lock_guard lock(mutex_);
  return LimitOf(account);
}

std::size_t Budget::RecordingShare(Account account) const {
  return std::min(MemoryLimit(account) / 8, kMaxRecordingShare);
}

void Budget::MeasureMemory() {
  const auto measure = [this] {
    const auto bytes = PrivateResidentBytes();
    const std::lock_guard lock(mutex_);
    own_memory_ = bytes.value_or(own_memory_);
    return IsNear(Total(), limits_.max_memory);
  };
  if (!measure()) return;
  malloc_trim(0);
  measure();
}

std::uint64_t Budget::Total() const {
  std::uint64_t total = own_memory_;
  for (const Holding* holding : holdings_)
    total += holding->memory_.worker + holding->memory_.shared;
  return total;
}

std::uint64_t Budget::CountedAgainst(Account account) const {
  std::uint64_t own = 0;
  std::uint64_t of_lower_ranks = 0;  // In the daemon's process.
  for (const Holding* holding : holdings_) {
    const MemoryUse& memory = holding->memory_;
    if (account.member()) {
      own += holding->account_ == account ? memory.total() : 0;
    } else if (holding->account_.rank <= account.rank) {
      own += memory.worker;  // The queues may be those of members, and have limits of their own.
    } else {
      of_lower_ranks += memory.source;
    }
  }
  return account.member() ? own : own + Minus(own_memory_, of_lower_ranks);
}

std::uint64_t Budget::memory() const {
  const std::lock_guard lock(mutex_);
  return Total();
}

std::uint64_t Budget::queued_bytes() const {
  const std::lock_guard lock(mutex_);
  std::uint64_t total = 0;
  for (const Holding* holding : holdings_) total += holding->memory_.queued;
  return total;
}

std::uint64_t Budget::MemoryOf(Account account) const {
  const std::lock_guard lock(mutex_);
  return CountedAgainst(account);
}

Result<> Budget::CheckRoom(Account account, std::uint64_t bytes) const {
  const std::lock_guard lock(mutex_);
  if (account.member() && IsNear(CountedAgainst(account) + bytes, LimitOf(account))) {
    return Refuse(Refusal::kLimitReached,
                  "your recordings are near their memory of {}.\n"
                  "Stop one, or have max_memory_per_user raised.",
                  FormatSize(LimitOf(account)));
  }
  // The others get in by displacing a member.
  const std::uint64_t used = account.member() || bytes > 0 ? Total() : CountedAgainst(account);
  if (!IsNear(used + bytes, limits_.max_memory)) return {};
  return Refuse(Refusal::kLimitReached,
                "the daemon is near its memory cap of {}.\nStop a recording, or raise max_memory.",
                FormatSize(limits_.max_memory));
}

double Budget::Member::RecentCpu(Clock::time_point now) const {
  return recent_cpu * std::exp(-(std::max(now, charged_at) - charged_at) / kCpuMemory);
}

void Budget::ChargeCpu(Account account, std::chrono::nanoseconds used, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  cpu_used_ += used;
  if (const auto cores = limits_.max_decode_cpu) {
    for (RateLimit& limit :
         std::span(cpu_up_to_rank_).subspan(static_cast<std::size_t>(account.rank))) {
      limit.Charge(used, *cores, now);
    }
    // What one member has spent is no debt of the next one's.
    cpu_up_to_rank_.back().Cap(RateLimit::kSavings, now);
  }
  if (!account.member()) return;
  Member& member = members_[account.uid];
  if (const auto cores = limits_.DecodeCpuPerUser()) member.cpu.Charge(used, *cores, now);
  member.recent_cpu = member.RecentCpu(now) + std::chrono::duration<double>(used).count();
  member.charged_at = now;
}

std::chrono::nanoseconds Budget::cpu_used() const {
  const std::lock_guard lock(mutex_);
  return cpu_used_;
}

Budget::Clock::duration Budget::CpuDebt(Account account, Clock::time_point now) const {
  const auto common = cpu_up_to_rank_[static_cast<std::size_t>(account.rank)].Debt(now);
  if (!account.member()) return common;
  const auto member = members_.find(account.uid);
  if (member == members_.end()) return -RateLimit::kSavings;
  const double recent = member->second.RecentCpu(now);
  const bool gives_way = std::ranges::all_of(members_, [&](const auto& other) {
    return recent >= kAmongTheBusiest * other.second.RecentCpu(now);
  });
  const auto own = member->second.cpu.Debt(now);
  return gives_way ? std::max(own, common) : own;
}

Pressure Budget::PressureOn(Account account, Clock::time_point now) const {
  const std::lock_guard lock(mutex_);
  const Clock::duration debt = CpuDebt(account, now);
  return {.cpu_is_near = 2 * debt > -RateLimit::kSavings,
          .cpu_is_over = debt.count() > 0,
          .memory_is_short = IsNear(CountedAgainst(account), LimitOf(account))};
}

std::shared_ptr<Quota> Budget::DescriptorsOf(Account account) {
  if (!account.member()) return nullptr;
  return std::make_shared<MemberQuota>(*this, account.uid, &Member::descriptors);
}

std::shared_ptr<Quota> Budget::RingsOf(Account account) {
  if (!account.member()) return nullptr;
  return std::make_shared<MemberQuota>(*this, account.uid, &Member::ring_bytes);
}

}  // namespace auxreel
