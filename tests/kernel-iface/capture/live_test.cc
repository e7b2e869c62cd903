// The running kernel, on processes that the tests start. Where this user may not open perf events
// these skip; they also run in the guest, as root.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <map>
#include <set>
#include <thread>

#include <gmock/gmock.h>

#include "base/check.h"
#include "base/file.h"
#include "kernel-iface/capture/host.h"
#include "kernel-iface/capture/kernel_source.h"
#include "proto/event/events.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::Pair;

volatile std::atomic<std::uint32_t> watched;

// One sample of the breakpoint each.
void Hit(int count) {
  while (count-- > 0) watched.store(1, std::memory_order_relaxed);
}

CaptureSpec Breakpoint(pid_t pid) {
  return {.pids = {pid},
          .events = {{fmt::format("mem:{}:w:u", reinterpret_cast<std::uintptr_t>(&watched))}}};
}

// A pipe that one side waits on.
class Gate {
 public:
  Gate() {
    std::array<int, 2> ends{};
    AUXREEL_CHECK(pipe2(ends.data(), O_CLOEXEC) == 0);
    out_.reset(ends[0]);
    in_.reset(ends[1]);
  }
  void Open(std::size_t times = 1) const { AUXREEL_CHECK(WriteAll(in_.get(), Bytes(times))); }
  void Pass() const {
    char byte = 0;
    AUXREEL_CHECK(read(out_.get(), &byte, 1) == 1);
  }

 private:
  UniqueFd out_;
  UniqueFd in_;
};

// A fork of this test, so that it has `watched` at the same address.
class Child {
 public:
  explicit Child(const std::function<void()>& body) : pid_(fork()) {
    if (pid_ != 0) return;
    body();
    _exit(0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  pid_t pid_;
};

// What a source has yielded. It holds the source to its watermarks.
struct Received {
  bool Take(Source& source) {
    if (std::chrono::steady_clock::now() > deadline) {
      ADD_FAILURE() << "the source has gone on for minutes";
      return false;
    }
    const auto batch = source.Next();
    if (!batch) ADD_FAILURE() << batch.error().message;
    if (!batch || !*batch) return false;
    if ((*batch)->session) session = (*batch)->session;
    for (const Gap& gap : (*batch)->gaps) lost += gap.count;
    for (const Record record : Records((*batch)->records)) Add(record);
    EXPECT_GE((*batch)->records_until, watermark);
    watermark = (*batch)->records_until;
    return true;
  }

  void TakeAll(Source& source) {
    while (Take(source)) continue;
    const StageCounts counts = source.Status().bytes;
    EXPECT_EQ(counts.in, counts.out + counts.dropped);
  }

  void Add(Record record) {
    const Attr& attr = session->events[session->events.FindOwner(record).value()].attr;
    if (record.type() == PERF_RECORD_SAMPLE) {
      const Sample sample = ParseSample(attr, record).value();
      ++samples;
      ++by_thread[sample.tid];
      kernel_addresses += IsKernelAddress(sample.ip);
      // A walk through code without frame pointers also brings up words that are no address.
      for (const std::uint64_t ip : sample.callchain) {
        kernel_addresses += ip >> 48 == 0xffff && ip < PERF_CONTEXT_MAX;
      }
      return;
    }
    const SidebandBody body = ParseSideband(attr, record).value().body;
    if (const auto* loss = std::get_if<LostRecord>(&body)) lost += loss->count;
    if (const auto* comm = std::get_if<CommRecord>(&body)) names.emplace(comm->name);
    if (const auto* map = std::get_if<MmapRecord>(&body)) {
      paths.emplace(map->path);
      kernel_addresses += IsKernelAddress(map->start);
    }
  }

  std::shared_ptr<const Session> session;
  PerfTime watermark;
  std::chrono::steady_clock::time_point deadline =
      std::chrono::steady_clock::now() + std::chrono::minutes(4);
  std::uint64_t samples = 0;
  std::uint64_t lost = 0;
  std::uint64_t kernel_addresses = 0;
  std::map<std::int32_t, int> by_thread;
  std::set<std::string> names;
  std::set<std::string> paths;
};

class LiveTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!OpenPerfEvent(DummyAttr(), 0, -1)) GTEST_SKIP() << "perf events are not permitted here";
  }

  static std::unique_ptr<Source> Open(const CaptureSpec& spec,
                                      const KernelSourceOptions& options = {}) {
    auto source = OpenKernelSource(spec, options);
    if (!source) throw std::runtime_error(source.error().message);
    return *std::move(source);
  }

  static std::string ErrorOf(const CaptureSpec& spec, const KernelSourceOptions& options = {}) {
    const auto source = OpenKernelSource(spec, options);
    return source ? "no error" : source.error().message;
  }

  Gate go_;
  Gate done_;
  Received got_;
};

TEST_F(LiveTest, ACommandIsFollowedThroughForkAndExec) {
  const auto source = Open(
      {.command = {"sh", "-c", "sleep 0; exit 7"}, .events = {{"page-faults:u"}}, .period = 1});
  got_.TakeAll(*source);
  EXPECT_EQ(source->Status().exit_status, 7);
  EXPECT_THAT(got_.names, testing::ElementsAre("sh", "sleep"));
  EXPECT_THAT(got_.paths, Contains(HasSubstr("libc.so")));
  EXPECT_EQ(got_.by_thread.size(), 2U);
}

TEST_F(LiveTest, ACommandsDeathAndOurOwnSignalAreToldApart) {
  const auto killed = Open({.command = {"sh", "-c", "kill -TERM $$"}, .events = {{"cs"}}});
  got_.TakeAll(*killed);
  EXPECT_EQ(killed->Status().exit_status, 128 + SIGTERM);
  const auto timed = Open({.command = {"sleep", "1000"}, .events = {{"cs"}}, .duration = 20ms});
  Received().TakeAll(*timed);
  EXPECT_EQ(timed->Status().exit_status, 0);
}

TEST_F(LiveTest, SamplesComeWhileTheTargetRunsAndNotWhilePaused) {
  const Child child([&] {
    for (const int hits : {1, 10, 100}) {
      go_.Pass();
      Hit(hits);
      done_.Open();
    }
  });
  const auto source = Open(Breakpoint(child.pid()));
  go_.Open();
  done_.Pass();
  while (got_.samples == 0) ASSERT_TRUE(got_.Take(*source));
  source->SetPaused(true);
  go_.Open();
  done_.Pass();
  source->SetPaused(false);
  go_.Open();
  got_.TakeAll(*source);
  EXPECT_EQ(got_.samples, 101U);
  EXPECT_THAT(got_.paths, Contains(std::filesystem::read_symlink("/proc/self/exe")));
}

TEST_F(LiveTest, ThreadsThatStartWhileWeAttachAreRecordedExactlyOnce) {
  constexpr int kThreads = 300;
  const Child child([&] {
    // Each starts the next, so that there is always a thread that we have not seen.
    std::function<void(int)> chain = [&](int left) {
      if (left == kThreads - 100) done_.Open();
      std::this_thread::sleep_for(200us);
      const std::jthread next = left > 1 ? std::jthread(chain, left - 1) : std::jthread();
      go_.Pass();
      Hit(3);
    };
    chain(kThreads);
  });
  done_.Pass();
  const auto source = Open(Breakpoint(child.pid()));
  go_.Open(kThreads);
  got_.TakeAll(*source);
  EXPECT_EQ(got_.by_thread.size(), std::size_t{kThreads});
  EXPECT_THAT(got_.by_thread, Each(Pair(testing::_, 3)));
}

TEST_F(LiveTest, TwoThousandThreadsDoNotHitTheSoftLimit) {
  constexpr int kThreads = 2000;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < 3 * kThreads * std::thread::hardware_concurrency())
    GTEST_SKIP() << "the hard limit is too low";
  const Child child([&] {
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads) thread = std::jthread([&] { go_.Pass(); });
    done_.Open();
  });
  done_.Pass();
  limit.rlim_cur = 1024;
  setrlimit(RLIMIT_NOFILE, &limit);
  const auto source = Open({.pids = {child.pid()}, .events = {{"page-faults:u"}}});
  source->Stop();
  got_.TakeAll(*source);
  EXPECT_GE(got_.session->events[0].instances.size(), std::size_t{kThreads});
}

TEST_F(LiveTest, AServersWorkersAreRecordedWithIt) {
  const Child server([&] {
    for (int generation = 0; generation < 2 && fork() == 0;) ++generation;
    done_.Open();
    go_.Pass();
    Hit(4);
  });
  for (int process = 0; process < 3; ++process) done_.Pass();
  const auto source = Open(Breakpoint(server.pid()));
  go_.Open(3);
  got_.TakeAll(*source);
  EXPECT_THAT(got_.by_thread, AllOf(testing::SizeIs(3), Each(Pair(testing::_, 4))));
}

TEST_F(LiveTest, ACommandOutlivesASourceThatIsGivenUp) {
  const test::TempDir dir;
  const std::string script =
      fmt::format("cd {}; until [ -e go ]; do sleep 0.01; done; touch survived", dir.path());
  Open({.command = {"sh", "-c", script}, .events = {{"cs"}}}).reset();
  dir.Write("go", "");
  EXPECT_TRUE(test::WaitUntil([&] { return std::filesystem::exists(dir / "survived"); }));
}

TEST_F(LiveTest, WhatACommandLeavesRunningIsNamed) {
  const test::TempDir dir;
  const std::string script =
      fmt::format("cd {}; sleep 600 >/dev/null 2>&1 & printf $! >pid", dir.path());
  const auto source = Open({.command = {"sh", "-c", script}, .events = {{"cs"}}});
  got_.TakeAll(*source);
  const std::string pid = ReadFile(dir / "pid").value();
  kill(std::stoi(pid), SIGKILL);
  EXPECT_THAT(source->TakeNotices(), Contains(HasSubstr("left process " + pid + " running")));
}

TEST_F(LiveTest, AThreadIsRecordedWithoutItsSiblings) {
  const Child child([&] {
    const std::jthread sibling([&] {
      go_.Pass();
      Hit(5);
    });
    done_.Open();
    go_.Pass();
    Hit(2);
  });
  done_.Pass();
  CaptureSpec spec = Breakpoint(child.pid());
  spec.tids.swap(spec.pids);
  const auto source = Open(spec);
  go_.Open(2);
  got_.TakeAll(*source);
  EXPECT_THAT(got_.by_thread, testing::ElementsAre(Pair(child.pid(), 2)));
}

TEST_F(LiveTest, WhatASlowReaderMissesIsCounted) {
  const Child child([&] {
    for (int burst = 0; burst < 10; ++burst) {
      go_.Pass();
      Hit(200);
      done_.Open();
    }
    pause();
  });
  CaptureSpec spec = Breakpoint(child.pid());
  spec.ring_size = 4096;
  const auto source = Open(spec, {.queue_bytes = 16 << 10});
  for (int burst = 0; burst < 10; ++burst) {
    go_.Open();
    done_.Pass();
    const std::uint64_t sweeps = source->Status().sweeps;
    ASSERT_TRUE(test::WaitUntil([&] { return source->Status().sweeps > sweeps + 1; }));
  }
  source->Stop();
  got_.TakeAll(*source);
  EXPECT_GT(source->Status().bytes.dropped, 0U);
  EXPECT_EQ(got_.samples + got_.lost, 2000U);
}

TEST_F(LiveTest, UserOnlyShowsNoKernelAddress) {
  const Child child([&] {
    const UniqueFd zero(open("/dev/zero", O_RDONLY));
    for (Bytes bytes(4096); read(zero.get(), bytes.data(), bytes.size()) > 0;) continue;
  });
  const auto source = Open({.pids = {child.pid()}, .events = {{"cpu-clock"}}, .call_graph = "fp"},
                           {.user_only = true});
  while (got_.samples < 20) ASSERT_TRUE(got_.Take(*source));
  EXPECT_EQ(got_.kernel_addresses, 0U);
}

TEST_F(LiveTest, AFailedCheckRunsNothing) {
  const test::TempDir dir;
  EXPECT_EQ(ErrorOf({.command = {"touch", dir / "ran"}, .events = {{"cs"}}},
                    {.before_enable = []() -> Result<> { return Fail("refused"); }}),
            "refused");
  EXPECT_FALSE(std::filesystem::exists(dir / "ran"));
}

TEST_F(LiveTest, WrongTargetsAreNamed) {
  EXPECT_THAT(ErrorOf({.command = {"no-such-program"}, .events = {{"cs"}}}),
              AllOf(HasSubstr("cannot run"), HasSubstr("PATH")));
  EXPECT_THAT(ErrorOf(Breakpoint(1 << 30)), HasSubstr("there is no process 1073741824"));
  const Child zombie([] {});
  ASSERT_TRUE(test::WaitUntil([&] { return Procfs().Find(zombie.pid())->zombie; }));
  EXPECT_THAT(ErrorOf(Breakpoint(zombie.pid())), HasSubstr("it has exited"));
}

TEST_F(LiveTest, NothingIsLeftAfterTwoHundredStartsAndStops) {
  const Child child(pause);
  // The default event: PT where there is one, which a leaked mapping would keep busy.
  const CaptureSpec spec{.pids = {child.pid()}, .aux_size = 16 << 10, .ring_size = 32 << 10};
  const std::size_t descriptors = ListFolder("/proc/self/fd").size();
  for (int run = 0; run < 200; ++run) {
    const auto source = Open(spec);
    if (run % 2 == 0) continue;
    source->Stop();
    Received().TakeAll(*source);
  }
  EXPECT_EQ(ListFolder("/proc/self/fd").size(), descriptors);
  EXPECT_THAT(*ReadFile("/proc/self/maps"), testing::Not(HasSubstr("perf_event")));
}

}  // namespace
}  // namespace auxreel
