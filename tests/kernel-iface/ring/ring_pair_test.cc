#include "kernel-iface/ring/ring_pair.h"

#include <random>
#include <string>

#include <gmock/gmock.h>

#include "proto/record/sideband.h"

namespace auxreel {
namespace {

using testing::ElementsAre;

// The producer's side, on plain memory.
class RingPairTest : public testing::Test {
 protected:
  RingPair Pair(RingPair::AuxMode mode = RingPair::AuxMode::kStream, std::uint64_t start = 0) {
    return RingPair(DataRing(control_, data_), AuxRing(control_, aux_),
                    {.stream = 3, .cpu = 1, .start = start}, mode);
  }

  static void Put(ByteSpan bytes, Bytes& area, __u64& head) {
    for (const std::byte byte : bytes) area[head++ % area.size()] = byte;
  }

  // False if there is no room.
  bool WriteRecord(const SidebandBody& body, Bytes* copy = nullptr) {
    Bytes record;
    AppendSideband(Attr(), {body}, record);
    if (control_.data_head - control_.data_tail + record.size() >= data_.size()) return false;
    Put(record, data_, control_.data_head);
    if (copy != nullptr) Append(*copy, record);
    return true;
  }

  void WriteTrace(std::string_view text) { Put(AsBytes(text), aux_, control_.aux_head); }

  // As PT does it: the head is an offset.
  void OverwriteTrace(std::string_view text) {
    WriteTrace(text);
    control_.aux_head %= aux_.size();
  }

  // "OFFSET:BYTES", after a '!' if it follows a loss.
  static std::vector<std::string> Chunks(const Batch& batch) {
    std::vector<std::string> chunks;
    chunks.reserve(batch.trace.size());
    for (const AuxChunk& chunk : batch.trace) {
      chunks.push_back(fmt::format("{}{}:{}", chunk.after_loss ? "!" : "", chunk.offset,
                                   AsText(*chunk.bytes.ReadAll())));
    }
    return chunks;
  }

  std::vector<std::string> Snapshot() {
    Batch batch;
    EXPECT_TRUE(Pair(RingPair::AuxMode::kOverwrite).SnapshotInto(batch, {}));
    return Chunks(batch);
  }

  // The producer writes `meanwhile` while the area is copied.
  bool SnapshotWhileRunning(std::string_view meanwhile) {
    return Pair(RingPair::AuxMode::kOverwrite).SnapshotInto(batch_, {}, [&] {
      OverwriteTrace(meanwhile);
      return true;
    });
  }

  perf_event_mmap_page control_{};
  Bytes data_ = Bytes(256);
  Bytes aux_ = Bytes(16);
  Batch batch_;
};

TEST_F(RingPairTest, RecordsAndTraceSurviveAnyWrap) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  RingPair pair = Pair();
  Bytes records;
  std::string trace;
  for (int step = 0; step < 2000; ++step) {
    const std::string name(random() % 40, 'n');
    while (random() % 4 != 0 && WriteRecord(CommRecord{step, step, name}, &records)) continue;
    const std::string bytes(random() % 15, static_cast<char>('a' + step % 26));
    WriteTrace(bytes);
    trace += bytes;
    EXPECT_FALSE(pair.DrainInto(batch_, {}).aux_full);
  }
  EXPECT_EQ(batch_.records, records);
  std::string drained;
  for (const AuxChunk& chunk : batch_.trace) {
    ASSERT_EQ(chunk.offset, drained.size());
    drained += AsText(*chunk.bytes.ReadAll());
  }
  EXPECT_EQ(drained, trace);
  EXPECT_EQ(control_.data_tail, control_.data_head);
  EXPECT_EQ(control_.aux_tail, control_.aux_head);
}

TEST_F(RingPairTest, TheFlagsOfAllAuxRecordsAreGathered) {
  WriteRecord(AuxRecord{0, 0, PERF_AUX_FLAG_PARTIAL});
  WriteRecord(AuxRecord{0, 0, PERF_AUX_FLAG_COLLISION});
  RingPair pair = Pair();
  EXPECT_TRUE(pair.HasRecords());
  const RingPair::Drained drained = pair.DrainInto(batch_, {});
  EXPECT_EQ(drained.aux_flags, PERF_AUX_FLAG_PARTIAL | PERF_AUX_FLAG_COLLISION);
  EXPECT_FALSE(drained.truncated);
  EXPECT_FALSE(pair.HasRecords());
}

TEST_F(RingPairTest, ChunksCarryTheirLabel) {
  WriteTrace("abc");
  Pair().DrainInto(batch_, Tsc{77});
  ASSERT_EQ(batch_.trace.size(), 1U);
  EXPECT_EQ(batch_.trace[0].stream, 3U);
  EXPECT_EQ(batch_.trace[0].cpu, 1);
  EXPECT_EQ(batch_.trace[0].reference, Tsc{77});
}

TEST_F(RingPairTest, TraceIsCutWhereItWasTruncated) {
  WriteRecord(AuxRecord{.offset = 0, .size = 4, .flags = PERF_AUX_FLAG_TRUNCATED});
  WriteTrace("abcdWXYZ");
  EXPECT_TRUE(Pair().DrainInto(batch_, {}).truncated);
  EXPECT_THAT(Chunks(batch_), ElementsAre("0:abcd", "!4:WXYZ"));
}

TEST_F(RingPairTest, ATruncationMayBeToldBeforeItsTraceIsPublished) {
  RingPair pair = Pair();
  WriteRecord(AuxRecord{.offset = 0, .size = 4, .flags = PERF_AUX_FLAG_TRUNCATED});
  pair.DrainInto(batch_, {});
  WriteTrace("abcd");
  pair.DrainInto(batch_, {});
  WriteTrace("WX");
  pair.DrainInto(batch_, {});
  EXPECT_THAT(Chunks(batch_), ElementsAre("0:abcd", "!4:WX"));
}

TEST_F(RingPairTest, AFullAreaIsNoticedWithoutARecord) {
  WriteTrace("0123456789abcde");
  const RingPair::Drained drained = Pair().DrainInto(batch_, {});
  EXPECT_TRUE(drained.aux_full);
  EXPECT_FALSE(drained.truncated);
}

TEST_F(RingPairTest, AReopenedAreaContinuesTheStream) {
  WriteTrace("ab");
  Pair(RingPair::AuxMode::kStream, 100).DrainInto(batch_, {});
  EXPECT_THAT(Chunks(batch_), ElementsAre("!100:ab"));
}

TEST_F(RingPairTest, AnUnsoundSizeBecomesAGap) {
  Bytes sound;
  WriteRecord(ItraceStartRecord{1, 1}, &sound);
  const perf_event_header header{.type = PERF_RECORD_COMM, .size = 200};
  Put(std::as_bytes(std::span(&header, 1)), data_, control_.data_head);
  Pair().DrainInto(batch_, {});
  EXPECT_THAT(batch_.gaps, ElementsAre(testing::Field(&Gap::cause, GapCause::kBadTrace)));
  EXPECT_EQ(batch_.records, sound);
}

TEST_F(RingPairTest, SnapshotsRunFromOldestToNewest) {
  EXPECT_THAT(Snapshot(), ElementsAre());
  OverwriteTrace("0123456789");
  EXPECT_THAT(Snapshot(), ElementsAre("0:0123456789"));
  OverwriteTrace("abcdef");
  EXPECT_THAT(Snapshot(), ElementsAre("!0:0123456789abcdef"));
  OverwriteTrace("XYZ");
  EXPECT_THAT(Snapshot(), ElementsAre("!0:3456789abcdefXYZ"));
}

TEST_F(RingPairTest, ASnapshotLeavesOutWhatWasOverwrittenAsItWasCopied) {
  OverwriteTrace("0123456789abcdefXYZ");
  ASSERT_TRUE(SnapshotWhileRunning("....."));
  EXPECT_THAT(Chunks(batch_), ElementsAre("!0:89abcdefXYZ"));
}

TEST_F(RingPairTest, ASnapshotNoticesAWholeLap) {
  OverwriteTrace("0123456789abcdefXYZ");
  EXPECT_FALSE(SnapshotWhileRunning("ghijklmnopqrstuv"));
  EXPECT_THAT(batch_.trace, testing::IsEmpty());
}

TEST_F(RingPairTest, TheProducerSeesTheTailOnlyAtWholePages) {
  constexpr std::uint64_t kPage = 4;
  RingPair pair(DataRing(control_, data_), AuxRing(control_, aux_, kPage));
  for (const std::string_view text : {"abc", "def", "g", "hijklmno"}) {
    WriteTrace(text);
    pair.DrainInto(batch_, {});
    EXPECT_EQ(control_.aux_tail, control_.aux_head / kPage * kPage);
  }
  EXPECT_THAT(Chunks(batch_), ElementsAre("0:abc", "3:def", "6:g", "7:hijklmno"));
}

TEST_F(RingPairTest, TraceThatWasWrittenOverIsNotDelivered) {
  RingPair pair = Pair();
  WriteTrace("0123456789abcdefXYZ");
  EXPECT_TRUE(pair.DrainInto(batch_, {}).aux_full);
  WriteTrace("new");
  pair.DrainInto(batch_, {});
  EXPECT_THAT(Chunks(batch_), ElementsAre("!0:new"));
}

TEST_F(RingPairTest, AnOverwriteAreaIsNotDrained) {
  OverwriteTrace("abc");
  Pair(RingPair::AuxMode::kOverwrite).DrainInto(batch_, {});
  EXPECT_THAT(batch_.trace, testing::IsEmpty());
}

}  // namespace
}  // namespace auxreel
