#include <sys/mman.h>

#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/event/session.h"
#include "proto/record/build_id.h"
#include "proto/record/own_record.h"
#include "proto/record/read_values.h"
#include "proto/record/record_builder.h"
#include "proto/record/sample.h"
#include "proto/record/sideband.h"
#include "tests/support/build_id.h"

namespace auxreel {
namespace {

using testing::ElementsAre;
using Words = std::vector<std::uint64_t>;

Bytes MakeRecord(std::uint32_t type, const Words& words, std::uint16_t misc = 0) {
  Bytes bytes;
  RecordBuilder(bytes, type, misc).PutBytes(std::as_bytes(std::span(words)));
  return bytes;
}

constexpr std::uint64_t Pair(std::uint32_t first, std::uint32_t second) {
  return std::uint64_t{second} << 32 | first;
}

Attr EveryField() {
  Attr attr;
  attr.sample_type = ((1 << 25) - 1) & ~PERF_SAMPLE_WEIGHT;
  attr.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID | PERF_FORMAT_TOTAL_TIME_RUNNING;
  attr.branch_sample_type = PERF_SAMPLE_BRANCH_HW_INDEX;
  attr.sample_regs_user = 0b101;
  attr.sample_regs_intr = 0b1000;
  return attr;
}

// Spelled out in the order in which the kernel writes, which is not that of the bits.
Bytes SampleWithEveryField() {
  // clang-format off
  return MakeRecord(PERF_RECORD_SAMPLE, {
      1, 2, Pair(3, 4), 5, 6, 1, 7, Pair(8, 0), 9,  // identifier ... period
      2, 10, 11, 1, 12, 13,                         // a group of two
      2, 14, 15,                                    // call chain
      Pair(4, 16),                                  // raw
      1, 17, 18, 19, 20,                            // branch stack
      2, 21, 22,                                    // user registers
      16, 23, 24, 8,                                // user stack
      25, 26, 27,                                   // weight, data source, transaction
      2, 28,                                        // interrupt registers
      29, 30, 31, 32,                               // physical address, cgroup, page sizes
      8, 33});                                      // aux
  // clang-format on
}

TEST(Sample, EveryFieldComesFromItsPlace) {
  const Bytes bytes = SampleWithEveryField();
  const Sample sample = ParseSample(EveryField(), Record(bytes.data())).value();

  EXPECT_THAT(
      (Words{sample.id, sample.ip, sample.time.ns, sample.addr, sample.stream_id, sample.period}),
      ElementsAre(1, 2, 5, 6, 7, 9));
  EXPECT_THAT((std::vector{sample.pid, sample.tid, sample.cpu}), ElementsAre(3, 4, 8));
  const ReadValues counters(EveryField().read_format, sample.read);
  ASSERT_EQ(counters.size(), 2);
  EXPECT_THAT((Words{counters.time_enabled(), counters.time_running(), counters[0].value,
                     counters[0].id, counters[1].value, counters[1].id}),
              ElementsAre(0, 10, 11, 1, 12, 13));
  EXPECT_THAT(Words(sample.callchain.begin(), sample.callchain.end()), ElementsAre(14, 15));
  EXPECT_EQ(Load<std::uint32_t>(sample.raw.data()), 16);
  EXPECT_EQ(sample.branch_hw_index, 17);
  ASSERT_EQ(sample.branch_stack.size(), 1);
  EXPECT_THAT(sample.branch_stack[0], testing::FieldsAre(18, 19, 20));
  EXPECT_EQ(sample.user_regs.values.back(), 22);
  EXPECT_EQ(sample.user_stack.size(), 16);
  EXPECT_EQ(sample.user_stack_valid, 8);
  EXPECT_THAT((Words{sample.weight, sample.data_src, sample.transaction, sample.intr_regs.values[0],
                     sample.phys_addr, sample.cgroup, sample.data_page_size, sample.code_page_size,
                     Load<std::uint64_t>(sample.aux.data())}),
              ElementsAre(25, 26, 27, 28, 29, 30, 31, 32, 33));

  Bytes written;
  AppendSample(EveryField(), sample, written);
  EXPECT_EQ(written, bytes);
}

TEST(Sample, EveryShorterRecordIsRefused) {
  Bytes bytes = SampleWithEveryField();
  for (auto size = static_cast<std::uint16_t>(bytes.size() - 8); size >= 8; size -= 8) {
    Store(bytes.data(), perf_event_header{PERF_RECORD_SAMPLE, 0, size});
    const Bytes exact(bytes.begin(), bytes.begin() + size);
    EXPECT_FALSE(ParseSample(EveryField(), Record(exact.data()))) << size;
  }
}

TEST(Sample, ACountThatWouldWrapIsRefused) {
  for (const std::uint64_t field : {PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_BRANCH_STACK,
                                    PERF_SAMPLE_READ, PERF_SAMPLE_STACK_USER, PERF_SAMPLE_AUX}) {
    for (const std::uint64_t count : {UINT64_MAX, 1UL << 61, 1UL << 32}) {
      Attr attr;
      attr.sample_type = field;
      attr.read_format = PERF_FORMAT_GROUP;
      const Bytes bytes = MakeRecord(PERF_RECORD_SAMPLE, {count, 0, 0, 0});
      EXPECT_FALSE(ParseSample(attr, Record(bytes.data()))) << field << " " << count;
    }
  }
}

TEST(Sample, AnyChoiceOfFieldsWritesAndParsesBack) {
  const Bytes whole = SampleWithEveryField();
  const Sample source = ParseSample(EveryField(), Record(whole.data())).value();
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int i = 0; i < 5000; ++i) {
    Attr attr = EveryField();
    attr.sample_type &= random();
    Bytes first;
    AppendSample(attr, source, first);
    const Record record(first.data());
    ASSERT_EQ(record.size(), SampleSize(attr, source));
    const Sample parsed = ParseSample(attr, record).value();
    Bytes second;
    AppendSample(attr, parsed, second);
    ASSERT_EQ(first, second) << attr.sample_type;

    const SampleId id = ReadSampleId(attr, record).value();
    ASSERT_THAT(id, testing::FieldsAre(parsed.pid, parsed.tid, parsed.time, parsed.id,
                                       parsed.stream_id, parsed.cpu));
    ASSERT_EQ(ReadEventId(attr, record), parsed.id);
  }
}

TEST(Sample, TheRecordDecidesWhatFollowsABranchStack) {
  Attr attr;
  attr.sample_type = PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_WEIGHT;
  attr.branch_sample_type = PERF_SAMPLE_BRANCH_HW_INDEX;
  const Words no_stack{0, 77};
  const Words empty_stack{0, 5, 77};
  const Words with_counters{1, 5, 10, 20, 0, 3, 77};
  for (const Words& words : {no_stack, empty_stack, with_counters}) {
    const Bytes bytes = MakeRecord(PERF_RECORD_SAMPLE, words);
    const Sample sample = ParseSample(attr, Record(bytes.data())).value();
    EXPECT_EQ(sample.weight, 77);
    Bytes written;
    AppendSample(attr, sample, written);
    EXPECT_EQ(written, bytes);
  }
}

TEST(Sample, WithoutAPeriodFieldItIsTheAttrs) {
  Attr attr;
  attr.sample_period = 4000;
  const Bytes bytes = MakeRecord(PERF_RECORD_SAMPLE, {});
  EXPECT_EQ(ParseSample(attr, Record(bytes.data()))->period, 4000);
}

TEST(ReadValues, ALoneCounterHasItsTimesBetweenValueAndId) {
  const Words words{1, 2, 3, 4, 5};
  const ReadValues counter((PERF_FORMAT_MAX - 1) & ~PERF_FORMAT_GROUP, words);
  ASSERT_EQ(counter.size(), 1);
  EXPECT_THAT(counter[0], testing::FieldsAre(1, 4, 5));
  EXPECT_EQ(counter.time_enabled(), 2);
  EXPECT_EQ(counter.time_running(), 3);
  EXPECT_EQ(ReadValues(PERF_FORMAT_GROUP, Words{3, 1, 2}).size(), 0);
}

Attr WithTrailer() {
  Attr attr;
  attr.sample_id_all = 1;
  attr.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
                     PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
  return attr;
}

TEST(Sideband, ForkHasBothPidsBeforeBothTids) {
  const Bytes bytes = MakeRecord(PERF_RECORD_FORK, {Pair(1, 2), Pair(3, 4), 5,  // Then the trailer.
                                                    Pair(6, 7), 8, 9, 10, Pair(11, 0)});
  const Sideband sideband = ParseSideband(WithTrailer(), Record(bytes.data())).value();
  const TaskChange& task = std::get<ForkRecord>(sideband.body);
  EXPECT_THAT(task, testing::FieldsAre(1, 2, 3, 4, PerfTime{5}));
  EXPECT_THAT(sideband.id, testing::FieldsAre(6, 7, PerfTime{8}, 9, 10, 11));
  EXPECT_EQ(ReadEventId(WithTrailer(), Record(bytes.data())), 9);
}

TEST(Sideband, EveryKindWritesAndParsesBack) {
  const std::vector<SidebandBody> bodies{
      MmapRecord{1, 2, 3, 4, 5, {}, 6, 7, 8, 9, PROT_EXEC, MAP_SHARED, "/usr/lib"},
      MmapRecord{.build_id = test::BuildIdFromHex("0123ab"), .prot = PROT_READ, .path = "/a"},
      CommRecord{1, 2, "name", true},
      ForkRecord{{1, 2, 3, 4, {5}}, true},
      ExitRecord{{1, 2, 3, 4, {5}}},
      LostRecord{1, 2},
      LostSamplesRecord{3},
      ThrottleRecord{false, {1}, 2, 3},
      AuxRecord{1, 2, 3},
      ItraceStartRecord{1, 2},
      SwitchRecord{.out = true, .preempted = true},
      SwitchRecord{.cpu_wide = true, .other_pid = 1, .other_tid = 2},
      KsymbolRecord{1, 2, 3, true, "bpf_prog"},
      BpfEventRecord{1, 2, 3, {4, 5}},
      CgroupRecord{1, "/system.slice"},
      TextPokeRecord{1, AsBytes("old"), AsBytes("newer")},
      AuxOutputHwIdRecord{1},
      OpaqueRecord{PERF_RECORD_NAMESPACES, AsBytes("12345678")}};
  for (const SidebandBody& body : bodies) {
    Bytes first;
    AppendSideband(WithTrailer(), {body, {1, 2, {3}, 4, 5, 6}, PERF_RECORD_MISC_KERNEL}, first);
    const Sideband parsed = ParseSideband(WithTrailer(), Record(first.data())).value();
    EXPECT_EQ(parsed.body.index(), body.index());
    Bytes second;
    AppendSideband(WithTrailer(), parsed, second);
    EXPECT_EQ(first, second) << body.index();
  }
}

TEST(Sideband, ABodyThatRunsIntoTheTrailerIsRefused) {
  const Bytes bytes = MakeRecord(PERF_RECORD_TEXT_POKE, {0x1000, 16, 0, 0, 0, 0, 0});
  EXPECT_FALSE(ParseSideband(WithTrailer(), Record(bytes.data())));
}

TEST(EventTable, FindsARecordsOwnerByItsId) {
  EventTable events;
  events.Add({.attr = WithTrailer(), .instances = {{.id = 7}}});
  events.Add({.attr = WithTrailer(), .instances = {{.id = 8}}});
  events.AddInstance(1, {.id = 8, .cpu = 3});
  const auto owner = [&](std::uint64_t id) {
    Bytes bytes;
    AppendSample(WithTrailer(), {{.id = id}}, bytes);
    return events.FindOwner(Record(bytes.data()));
  };
  EXPECT_EQ(owner(8), 1);
  EXPECT_EQ(owner(0), 0);
  EXPECT_EQ(owner(9), std::nullopt);
  EXPECT_EQ(events[1].instances.size(), 1);
  EXPECT_EQ(events.FindInstance(8)->cpu, 3);
}

TEST(BuildId, IsShownInLowerCaseAndMayBePadded) {
  EXPECT_EQ(ToHex(test::BuildIdFromHex("00FFa1")), "00ffa1");
  EXPECT_TRUE(SameBuild(test::BuildIdFromHex("a1"), test::BuildIdFromHex("a100")));
  EXPECT_FALSE(SameBuild(test::BuildIdFromHex("a1"), test::BuildIdFromHex("a101")));
}

TEST(OwnRecord, TheStoredLayoutDoesNotChange) {
  Bytes bytes;
  AppendOwnRecords(OwnKind::kTrigger, AsBytes("abc"), bytes);
  EXPECT_EQ(bytes, MakeRecord(65, {Load<std::uint64_t>("auxreel"), Pair(17 << 16 | 1, 3), 3, 0,
                                   0x636261}));
}

TEST(OwnRecord, ALongPayloadTakesSeveralRecords) {
  for (const std::size_t size : {0UL, 1UL, kOwnPieceSize, kOwnPieceSize + 1, 3 * kOwnPieceSize}) {
    Bytes payload(size);
    for (std::size_t i = 0; i < size; ++i) payload[i] = static_cast<std::byte>(i % 251);
    Bytes records;
    AppendOwnRecords(OwnKind::kCode, payload, records);
    EXPECT_EQ(records.size(), OwnRecordsSize(size));
    Bytes joined;
    for (const Record record : Records(records)) Append(joined, ParseOwnRecord(record)->bytes);
    EXPECT_EQ(joined, payload);
  }
}

}  // namespace
}  // namespace auxreel
