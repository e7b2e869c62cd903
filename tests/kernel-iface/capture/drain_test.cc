#include <random>

#include <gmock/gmock.h>

#include "kernel-iface/capture/batch_queue.h"
#include "kernel-iface/capture/record_filter.h"
#include "kernel-iface/capture/watermarks.h"

namespace auxreel {
namespace {

using testing::ElementsAre;

Attr PlainAttr() {
  Attr attr;
  attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_CPU;
  attr.sample_id_all = 1;
  return attr;
}

void AddSample(Bytes& records, SampleId id = {}, std::uint64_t ip = 1) {
  Sample sample{id};
  sample.ip = ip;
  AppendSample(PlainAttr(), sample, records);
}

Batch MakeBatch(std::size_t samples, std::size_t sidebands, std::size_t trace) {
  Batch batch;
  while (samples-- > 0) AddSample(batch.records);
  while (sidebands-- > 0) AppendSideband(PlainAttr(), {CommRecord{1, 1, "x"}}, batch.records);
  if (trace > 0) batch.trace.push_back({.stream = 1, .cpu = 1, .bytes = TraceBytes(Bytes(trace))});
  return batch;
}

TEST(BatchQueueTest, SamplesAndTraceGoBeforeSideband) {
  BatchQueue queue(4096);
  queue.Offer(MakeBatch(0, 0, 3000));
  queue.Offer(MakeBatch(10, 2, 500));
  queue.Offer(MakeBatch(5, 1, 100));
  ASSERT_TRUE(queue.Take());
  queue.Offer(MakeBatch(0, 0, 8));

  const Batch batch = *queue.Take();
  EXPECT_EQ(batch.records, MakeBatch(0, 3, 0).records);
  EXPECT_TRUE(batch.trace[0].after_loss);
  ASSERT_EQ(batch.gaps.size(), 2U);
  EXPECT_TRUE(batch.gaps[0].cause == GapCause::kOverload && batch.gaps[0].count == 15);
  EXPECT_TRUE(batch.gaps[1].cpu == 1 && batch.gaps[1].bytes == 600);
  EXPECT_FALSE(queue.TakeSidebandLoss());
}

TEST(BatchQueueTest, TheGapsOfDroppedBatchesAreKept) {
  BatchQueue queue(4096);
  queue.Offer(MakeBatch(0, 0, 3000));
  for (const std::int32_t tid : {7, 8}) {
    Batch batch = MakeBatch(10, 0, 0);
    batch.gaps.push_back({.cause = GapCause::kOverload, .tid = tid});
    queue.Offer(std::move(batch));
  }
  ASSERT_TRUE(queue.Take());
  queue.Offer({});
  const auto gap = [](std::int32_t tid, std::uint64_t count) {
    return testing::AllOf(testing::Field(&Gap::tid, tid), testing::Field(&Gap::count, count));
  };
  EXPECT_THAT(queue.Take()->gaps, ElementsAre(gap(7, 0), gap(8, 0), gap(-1, 20)));
}

TEST(BatchQueueTest, LostSidebandIsToldOnceThereIsRoom) {
  BatchQueue queue(4096);
  queue.Offer(MakeBatch(0, 0, 3000));
  queue.Offer(MakeBatch(0, 100, 0));
  EXPECT_FALSE(queue.TakeSidebandLoss());
  ASSERT_TRUE(queue.Take());
  queue.Offer({});
  EXPECT_TRUE(queue.TakeSidebandLoss());
  EXPECT_FALSE(queue.TakeSidebandLoss());
}

TEST(BatchQueueTest, ReceivedPlusLostIsProduced) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
  BatchQueue queue(16 << 10);
  std::uint64_t records = 0;
  std::uint64_t trace = 0;
  const auto take = [&] {
    const std::optional<Batch> batch = queue.Take();
    if (!batch) return false;
    for ([[maybe_unused]] const Record record : Records(batch->records)) --records;
    for (const AuxChunk& chunk : batch->trace) trace -= chunk.bytes.size();
    for (const Gap& gap : batch->gaps) {
      records -= gap.count;
      trace -= gap.bytes;
    }
    return true;
  };
  for (int step = 0; step < 1000; ++step) {
    const std::size_t samples = random() % 30;
    const std::size_t sidebands = random() % 10;
    const std::size_t bytes = 1 + random() % 2000;
    queue.Offer(MakeBatch(samples, sidebands, bytes));
    records += samples + sidebands;
    trace += bytes;
    const StageCounts counts = queue.counts();
    ASSERT_LE(counts.in - counts.out - counts.dropped, 20U << 10);
    if (random() % 8 == 0) take();
  }
  queue.Close({});
  while (take()) continue;
  EXPECT_EQ(records, 0U);
  EXPECT_EQ(trace, 0U);
  EXPECT_GT(queue.counts().dropped, 0U);
  EXPECT_EQ(queue.counts().in, queue.counts().out + queue.counts().dropped);
}

std::vector<std::uint64_t> Filtered(RecordFilter::Rules rules, Bytes records) {
  const Plan plan{.events = {{.attr = PlainAttr(), .others_only = true}}};
  EventTable instances;
  instances.Add({PlainAttr(), "", {{.id = 1}, {.id = 2}}});
  RecordFilter(plan, instances, rules).Apply(records);
  std::vector<std::uint64_t> ips;
  for (const Record record : Records(records)) ips.push_back(ParseSample(PlainAttr(), record)->ip);
  return ips;
}

TEST(RecordFilterTest, EachRuleTakesOutItsOwn) {
  constexpr std::uint64_t kKernel = 0xffff'ffff'8100'0000;
  Bytes records;
  AddSample(records, {.pid = 5, .tid = 6, .id = 1, .cpu = 0}, 10);
  AddSample(records, {.pid = 5, .tid = 6, .id = 2, .cpu = 0}, 11);
  AddSample(records, {.pid = 7, .tid = 7, .id = 2, .cpu = 0}, 12);
  AddSample(records, {.pid = 5, .tid = 6, .id = 1, .cpu = 0}, kKernel);
  EXPECT_THAT(Filtered({.duplicates = true}, records), ElementsAre(10, 12, kKernel));
  EXPECT_THAT(Filtered({.kernel_samples = true}, records), ElementsAre(10, 11, 12));
  EXPECT_THAT(Filtered({.recorder = 5}, records), ElementsAre(12));
}

TEST(TraceProgressTest, ItLagsOnlyWhileATaskRuns) {
  TraceProgress progress(false, PerfTime{1});
  EXPECT_EQ(progress.Until(PerfTime{10}).ns, 10U);
  progress.TaskIn();
  EXPECT_EQ(progress.Until(PerfTime{20}).ns, 10U);
  progress.Published(PerfTime{25});
  progress.TaskOut(PerfTime{31});
  EXPECT_EQ(progress.Until(PerfTime{30}).ns, 25U);
  EXPECT_EQ(progress.Until(PerfTime{40}).ns, 40U);
}

TEST(WatermarksTest, NewsOfPublishedTraceIsBelievedASweepLater) {
  Watermarks watermarks;
  Batch batch;
  const auto sweep = [&](std::uint64_t horizon, std::uint64_t published) {
    watermarks.AfterSweep(PerfTime{horizon}, PerfTime{horizon + 5}, PerfTime{published});
    watermarks.Stamp(batch);
    return batch.trace_until.ns;
  };
  EXPECT_EQ(sweep(100, 90), 0U);
  EXPECT_EQ(sweep(102, 95), 0U);
  EXPECT_EQ(sweep(110, 105), 90U);
  EXPECT_EQ(batch.records_until.ns, 110U);
}

}  // namespace
}  // namespace auxreel
