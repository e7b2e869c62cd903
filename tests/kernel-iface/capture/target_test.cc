// What a target stands for, and what it costs, on a made-up host.

#include "kernel-iface/capture/target.h"

#include "kernel-iface/capture/owner_guard.h"
#include "kernel-iface/capture/plan.h"
#include "tests/kernel-iface/capture/fixture_host.h"

namespace auxreel {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Above any real pid, so that none is the test's own.
constexpr std::int32_t kServer = 5'000'000;
constexpr std::int32_t kWorker = 5'010'000;
constexpr std::int32_t kHelper = 5'020'000;
constexpr std::int32_t kStranger = 5'030'000;

class TargetTest : public test::FixtureHost {
 protected:
  TargetTest() {
    AddProcess(kServer);
    AddProcess(kWorker, kServer, 2);
    AddProcess(kHelper, kWorker);
    AddProcess(kStranger);
    spec_.pids = {kServer};
  }

  std::vector<std::int32_t> Tids() {
    Target target = Target::Resolve(spec_, options_, Scope::kTasks, {}, MakeHost().procfs).value();
    std::vector<std::int32_t> tids;
    for (const Subject& thread : target.Threads()) tids.push_back(thread.tid);
    notices_ = target.TakeNotices();
    return tids;
  }

  std::vector<std::string> notices_;
};

TEST_F(TargetTest, AProcessIsItsThreadsAndItsDescendants) {
  EXPECT_THAT(Tids(), ElementsAre(kServer, kWorker, kWorker + 1, kHelper));
  EXPECT_THAT(notices_, IsEmpty());
}

TEST_F(TargetTest, TheReaderIsNobodysDescendant) {
  options_.reader_pid = kWorker;
  EXPECT_THAT(Tids(), ElementsAre(kServer));
}

TEST_F(TargetTest, ADescendantThatMayNotBeRecordedIsNamed) {
  options_.may_record = [](std::int32_t pid) -> Result<> {
    if (pid == kHelper) return Fail("it is another user's");
    return {};
  };
  EXPECT_THAT(Tids(), ElementsAre(kServer, kWorker, kWorker + 1));
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("5020000 is left out: it is another user's")));
}

TEST_F(TargetTest, AProcessThatWasSeenClosedIsNotForgiven) {
  const std::string maps = dir_ / fmt::format("proc/{}/maps", kServer);
  OwnerGuard guard(geteuid(), MakeHost().procfs, {kServer});
  const auto check = [&] {
    Batch batch;
    return guard.Check(batch, {}, {});
  };
  EXPECT_EQ(check().value(), OwnerGuard::Verdict::kDeliver);
  std::filesystem::rename(maps, dir_ / "away");
  EXPECT_EQ(check().value(), OwnerGuard::Verdict::kHold);
  std::filesystem::rename(dir_ / "away", maps);
  const auto verdict = check();
  ASSERT_FALSE(verdict);
  EXPECT_THAT(verdict.error().message, HasSubstr("stopped being dumpable"));
}

class LargeHostTest : public test::FixtureHost {
 protected:
  static constexpr int kThreads = 2000;

  LargeHostTest() {
    SetCpus("0-127");
    AddPt();
    AddProcess(kServer, 1, kThreads);
    spec_ = {.pids = {kServer}, .snapshot = true};
    rights_.descriptor_limit = 524'288;  // systemd's.
  }

  [[nodiscard]] Result<Plan> Fit() const { return MakePlanThatFits(spec_, options_, MakeHost()); }
};

TEST_F(LargeHostTest, EachThreadGetsABufferWhereEachCpuCannot) {
  EXPECT_GT(DescriptorsOf(PlanOf(""), MakeHost(), kThreads), 500'000U);
  const Plan plan = Fit().value();
  EXPECT_EQ(plan.scope, Scope::kThreads);
  EXPECT_TRUE(plan.attaches_new_threads);
  EXPECT_LE(DescriptorsOf(plan, MakeHost(), kThreads), 2U * kThreads);
  EXPECT_THAT(plan.notices, Contains(HasSubstr("2000 threads on 128 CPUs")));
}

TEST_F(LargeHostTest, APlanThatFitsIsLeftAlone) {
  SetCpus("0-7");
  const Plan plan = Fit().value();
  EXPECT_EQ(plan.scope, Scope::kTasks);
  EXPECT_THAT(plan.notices, IsEmpty());
}

TEST_F(LargeHostTest, WhatCannotFitIsRefusedBeforeAnythingIsOpened) {
  rights_.descriptor_limit = 1024;
  EXPECT_THAT(Fit().error().message, AllOf(HasSubstr("may have 768"), HasSubstr("--unit")));
}

}  // namespace
}  // namespace auxreel
