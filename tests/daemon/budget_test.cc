#include "daemon/budget.h"

#include <sys/resource.h>

#include <gmock/gmock.h>

namespace auxreel {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using ::testing::HasSubstr;

constexpr std::uint64_t kMebibyte = 1 << 20;
constexpr Account kTheConfig;
constexpr Account kAnAdmin{Account::Rank::kAdmin, 0};
constexpr Account kFirstMember{Account::Rank::kMember, 1001};
constexpr Account kSecondMember{Account::Rank::kMember, 1002};

TEST(RateLimit, WorkRestsInProportionToItsShare) {
  RateLimit limit;
  const auto now = RateLimit::Clock::now() + 1h;
  limit.Charge(250ms, 0.25, now);  // What was saved up.
  EXPECT_EQ(limit.Debt(now), 0s);
  limit.Charge(100ms, 0.25, now);
  EXPECT_EQ(limit.Debt(now + 100ms), 300ms);
}

TEST(RateLimit, OneLongJobOwesOnlyWhatItTookBeyondItsShare) {
  const auto now = RateLimit::Clock::now() + 1h;
  for (const auto& [cores, debt] : {std::pair(2.0, -1s), std::pair(0.5, 3s)}) {
    RateLimit limit;
    limit.Charge(3s, cores, now);
    EXPECT_EQ(limit.Debt(now), debt) << cores;
  }
}

TEST(Budget, DecodingIsShedOnlyForWhoSpendsItAndThoseOutranked) {
  const auto now = Budget::Clock::now() + 1h;
  const auto who_sheds = [&](Account spender) {
    Budget budget({.max_decode_cpu = 1});
    budget.ChargeCpu(kSecondMember, 10ms, now);
    for (int i = 0; i < 20; ++i) budget.ChargeCpu(spender, 100ms, now);
    std::string names;
    for (const auto& [name, account] :
         {std::pair("c", kTheConfig), std::pair("a", kAnAdmin), std::pair("1", kFirstMember),
          std::pair("2", kSecondMember)}) {
      if (budget.PressureOn(account, now).cpu_is_over) names += name;
    }
    return names;
  };
  EXPECT_EQ(who_sheds(kFirstMember), "1");
  EXPECT_EQ(who_sheds(kAnAdmin), "a2");
  EXPECT_EQ(who_sheds(kTheConfig), "ca2");
}

TEST(Budget, AMembersMemoryHoldsBackOnlyThatMemberAndEndsTheirLargestRecording) {
  Budget budget({.max_memory = 512 * kMebibyte});
  Budget::Holding small(budget, kFirstMember);
  Budget::Holding large(budget, kFirstMember);
  EXPECT_TRUE(large.SetMemory({.worker = 240 * kMebibyte}));
  EXPECT_TRUE(budget.PressureOn(kFirstMember).memory_is_short);
  EXPECT_THAT(budget.CheckRoom(kFirstMember).error().message, HasSubstr("max_memory_per_user"));
  for (const Account other : {kTheConfig, kAnAdmin, kSecondMember}) {
    EXPECT_FALSE(budget.PressureOn(other).memory_is_short);
    EXPECT_TRUE(budget.CheckRoom(other));
  }
  EXPECT_TRUE(small.SetMemory({.worker = 20 * kMebibyte}));
  EXPECT_FALSE(large.SetMemory({.worker = 240 * kMebibyte}));
}

TEST(Budget, EachMemberLeavesDescriptorsForTheNextAndHalfForTheRest) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  Budget budget;
  EXPECT_EQ(budget.DescriptorsOf(kAnAdmin), nullptr);
  std::vector<Quota::Lease> leases;
  std::uint64_t taken = 0;
  for (uid_t user = 1001; user <= 1005; ++user) {
    const auto quota = budget.DescriptorsOf({Account::Rank::kMember, user});
    const std::uint64_t left = quota->left();
    EXPECT_GT(left, 0);
    leases.push_back(quota->Take(left).value());
    EXPECT_FALSE(quota->Take(1));
    taken += left;
  }
  EXPECT_LT(taken, files.rlim_cur / 2);
  leases.clear();
  EXPECT_EQ(budget.DescriptorsOf(kFirstMember)->left(), files.rlim_cur / 4);
}

}  // namespace
}  // namespace auxreel
