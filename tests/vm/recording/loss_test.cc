// A recorder that falls behind, against the true path: what it delivers has run, and what it misses
// has a gap.

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "kernel-iface/capture/kernel_source.h"
#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using testing::Each;
using testing::Field;
using testing::HasSubstr;
using testing::SizeIs;

// Without a filter, a file that is decoded already is only copied, a round at a time.
constexpr std::string_view kInTimeOrder = "--comm '*'";

class LossTest : public GuestTest {
 protected:
  static void ExpectOnly(GapCause cause, const DecodedPaths& decoded) {
    EXPECT_TRUE(HasGapAtEveryHole(decoded.by_cpu, TruePaths()));
    EXPECT_GT(decoded.GapsOf(cause), 0U);
    EXPECT_EQ(decoded.GapsOf(GapCause::kBadTrace) + decoded.GapsOf(GapCause::kNoCode), 0U);
  }
};

// Each burst restarts the driver a little nearer to the tail. With under a page to go, it can place
// its STOP behind the head.
TEST_F(LossTest, TheCpuNeverWritesOverUnreadTrace) {
  std::string bursts;
  for (int burst = 0; burst < 8; ++burst) bursts += " work=600 sleep=1";
  Run(
      fmt::format("taskset -c 1 auxreel capture --aux-size 16K -- workload cpu=0 times=12 work=10 "
                  "sleep=200 stop {} cont sleep=200",
                  bursts));
  ExpectOnly(GapCause::kAuxFull, DecodeByUs());
}

// A thread that stayed off would wait in `traced` for ever. Threads hand their events on at a
// switch, so each of the 8 can go off in any round, once, and cost a thread the rest of that round.
TEST_F(LossTest, EveryThreadIsTracedAgainAfterAFullBuffer) {
  for (const int cpu : {0, 1}) {
    ResetTruePath();
    Run(
        fmt::format("timeout 120 auxreel capture --aux-size 16K -- workload cpu={} threads=7 "
                    "sleep=200 stop work=20000 sleep=300 cont sleep=2000 bursts=1 times=10 traced "
                    "last=10 sleep=50",
                    cpu));
    const DecodedPaths decoded = DecodeByUs();
    ExpectOnly(GapCause::kAuxFull, decoded);
    EXPECT_GE(CountBranchesTo(WorkloadFunction("last_step"), decoded.by_cpu), 8 * 9 * 10U) << cpu;
  }
}

TEST_F(LossTest, ALiveStreamHasTheSameGaps) {
  Run("auxreel capture --aux-size 16K --itrace=be -- workload cpu=1 threads=2 times=3 sleep=200 "
      "stop work=8000 cont sleep=500 bursts=3");
  ExpectOnly(GapCause::kAuxFull, DecodeByUs("perf.data", kInTimeOrder));
}

TEST_F(LossTest, TraceThatTheDaemonHasNoTimeForIsAGap) {
  Run("printf '[daemon]\\nmax_decode_cpu = 0.05\\n' >config");
  const Process daemon("exec auxreeld --config config --socket $PWD/socket");
  Await("socket");
  // While the target is quiet, the daemon saves up enough to decode the start.
  Process target("exec workload touch=up traced sleep=4000 times=10 work=10000 sleep=100");
  Await("up");
  Run(fmt::format("auxreel stream --socket socket -p {} --itrace=be --format perf >stream.data",
                  target.pid()));
  ExpectOnly(GapCause::kOverload, DecodeByUs("stream.data", kInTimeOrder));
}

TEST_F(LossTest, ALiveRecordingOfAllCpusDoesNotFeedOnItself) {
  const Outcome outcome = Must(
      "auxreel capture -a --itrace=ce --symbol step --format text -- workload times=4 work=100 "
      "sleep=500");
  EXPECT_THAT(outcome.err, HasSubstr("the recorder itself"));
  EXPECT_EQ(CountOf(outcome.out, " call "), 400U) << outcome.err;
}

// How often one CPU has called a function on another.
std::uint64_t CallsBetweenCpus() {
  std::uint64_t calls = 0;
  for (const std::string& line : Lines(ReadFile("/proc/interrupts").value())) {
    if (line.find("CAL:") == std::string::npos) continue;
    for (const std::string_view word : Split(line, ' ')) calls += ParseUnsigned(word).value_or(0);
  }
  return calls;
}

using FreezeTest = GuestTest;

TEST_F(FreezeTest, ItCallsNoCpuForEachThreadAndCopiesOnlyRingsThatWereWritten) {
  constexpr std::uint64_t kThreads = 200;
  Process target(
      fmt::format("exec taskset -c 1 workload touch=up traced threads={} touch=started "
                  "sleep=600000",
                  kThreads));
  Await("up");
  const auto source = OpenKernelSource({.pids = {target.pid()}, .snapshot = true}).value();
  const std::string tasks = fmt::format("/proc/{}/task", target.pid());
  ASSERT_TRUE(WaitUntil([&] { return ListFolder(tasks).size() > kThreads; }));
  Await("started");

  // From the other CPU, so that each thread that is disabled would take a call.
  Run(fmt::format("taskset -pc 0 {}", getpid()));
  const std::uint64_t before = CallsBetweenCpus();
  source->Snapshot();
  EXPECT_LT(CallsBetweenCpus() - before, kThreads / 4);
  Run(fmt::format("taskset -pc 0-{} {}", CpuCount() - 1, getpid()));

  Batch batch;
  while (!batch.snapshot) batch = source->Next().value().value();
  EXPECT_THAT(batch.trace, testing::AllOf(SizeIs(1), Each(Field(&AuxChunk::cpu, 1))));
}

}  // namespace
}  // namespace auxreel::test
