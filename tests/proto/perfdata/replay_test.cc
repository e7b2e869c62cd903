#include "proto/perfdata/replay.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <thread>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/byte_cursor.h"
#include "base/zstd_stream.h"
#include "proto/perfdata/auxtrace.h"
#include "proto/perfdata/byte_order.h"
#include "proto/perfdata/format.h"
#include "proto/perfdata/writer.h"
#include "proto/record/record_builder.h"
#include "proto/record/record_type.h"
#include "tests/proto/perfdata/recordings.h"
#include "tests/support/paths.h"

namespace auxreel::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

// As perf would write it: without any of our records.
Bytes PerfsPipe(ByteSpan records) {
  Bytes bytes;
  AppendValue(bytes, std::array{kPerfMagic, kPipeHeaderSize});
  Attr attr = SamplingSession().events[0].attr;
  attr.size = sizeof attr;
  RecordBuilder(bytes, record_type::kAttr).Put(attr, kFirstId);
  Append(bytes, records);
  return bytes;
}

Bytes WrittenFile(ByteSpan records) {
  const TempDir folder;
  const auto writer = PerfDataWriter::Create(folder / "f").value();
  EXPECT_TRUE(writer->SetSession(SamplingSession()) && writer->WriteRecords(records) &&
              writer->Finish({}));
  return Slurp(folder / "f");
}

TEST(Replay, WhatIsNotPerfDataIsRefusedByName) {
  const auto refusal = [](std::string_view content) {
    const Replayed replayed = ReplayBytes(AsBytes(content));
    EXPECT_EQ(replayed.verdict.error().kind, ErrorKind::kFailed);
    return replayed.message();
  };
  EXPECT_THAT(refusal("#!/bin/sh\necho hello\n"), HasSubstr("not a perf.data"));
  EXPECT_THAT(refusal(""), HasSubstr("empty"));
  EXPECT_THAT(refusal("PERFFILE12345678"), HasSubstr("PERFFILE format from before 2012"));
  EXPECT_THAT(refusal("\x1f\x8b and so on"), HasSubstr("gzip -dc"));
  EXPECT_THAT(ReplayFile(TempDir().path()).message(), HasSubstr("without a file named `data`"));
}

TEST(Replay, AnEventWithoutANameGetsOne) {
  EXPECT_EQ(ReplayBytes(PerfsPipe({})).session->events[0].name, "cpu-clock:HG");
}

TEST(Replay, UnknownRecordsAreSkippedAndCounted) {
  Bytes records;
  AddSample(1, records);
  RecordBuilder(records, 40).Put(1, 2, 3);
  RecordBuilder(records, 200).Put(1);
  AddSample(2, records);
  const Replayed replayed = ReplayBytes(PerfsPipe(records));
  EXPECT_EQ(replayed.message(), "");
  EXPECT_THAT(replayed.times, ElementsAre(1, 2));
  EXPECT_THAT(replayed.notices,
              HasSubstr("skipped 2 record(s) of unknown type, the first of type 40"));
}

TEST(Replay, ARecordOfSizeZeroIsNamedWithItsOffset) {
  Bytes records;
  AddSample(1, records);
  const std::size_t offset = PerfsPipe(records).size();
  AppendValue(records, perf_event_header{PERF_RECORD_SAMPLE, 0, 0});
  AddSample(2, records);
  const Replayed replayed = ReplayBytes(PerfsPipe(records));
  EXPECT_THAT(replayed.times, ElementsAre(1));
  EXPECT_THAT(replayed.message(),
              HasSubstr(fmt::format("offset {} has the impossible size 0", offset)));
}

TEST(Replay, ACountThatOverrunsItsRecordIsNamedAndTheRestIsRead) {
  Bytes sample;
  AddSample(1, sample, 0);
  Store(&sample[sample.size() - 8], std::uint64_t{1} << 60);
  Bytes index;
  RecordBuilder(index, record_type::kIdIndex).Put(std::uint64_t{1} << 59);
  Bytes command_line;
  RecordBuilder(command_line, record_type::kFeature).Put(std::uint64_t{11}, UINT32_MAX, UINT32_MAX);

  for (Bytes records : {sample, index, command_line}) {
    AddSample(2, records);
    const Replayed replayed = ReplayBytes(PerfsPipe(records));
    EXPECT_THAT(replayed.times, ElementsAre(2));
    EXPECT_THAT(replayed.message(),
                HasSubstr(fmt::format("record at offset {} does not fit", PerfsPipe({}).size())));
    EXPECT_EQ(replayed.verdict.error().kind, ErrorKind::kDamaged);
  }
}

// An attempt to allocate what a word claims would throw.
TEST(Replay, NoWordOfAFileCanClaimMoreThanThereIs) {
  Bytes records;
  AddSample(1, records);
  const Bytes whole = WrittenFile(records);
  for (std::size_t at = 8; at + 8 <= whole.size(); at += 4) {
    for (const std::uint64_t huge : {UINT64_MAX, std::uint64_t{0x7ff8'0000'fff8}}) {
      Bytes bytes = whole;
      Store(&bytes[at], huge);
      const Replayed replayed = ReplayBytes(bytes);
      ASSERT_LE(replayed.times.size(), 1);
      if (!replayed.verdict) {
        ASSERT_THAT(replayed.message(), HasSubstr("offset")) << at;
      }
    }
  }
}

TEST(Replay, DamagedTracepointFormatsAreNotPassedOnToAConversion) {
  Bytes records;
  RecordBuilder(records, record_type::kTracingData).Put(std::uint32_t{8});
  Append(records, Counting(8));
  AddSample(1, records);
  const Replayed replayed = ReplayBytes(PerfsPipe(records));
  EXPECT_THAT(replayed.message(), HasSubstr("TRACING_DATA"));
  EXPECT_THAT(replayed.times, ElementsAre(1));
  EXPECT_EQ(replayed.session->tracing_data, Bytes());
}

TEST(Replay, PerfsOwnTraceErrorsBecomeGaps) {
  Bytes records;
  for (const std::uint32_t code : {5, 7, 8, 6}) {
    RecordBuilder record(records, record_type::kAuxtraceError);
    record.Put(1, code, /*cpu=*/2, /*pid=*/7, /*tid=*/8, /*format=*/1, std::uint64_t{0x1000},
               PerfTime{code});
    record.PutText("message");
  }
  const auto gap = [](GapCause cause, TraceError error) {
    return FieldsAre(cause, error, PerfTime{static_cast<std::uint64_t>(error)}, 2, 7, 8, 0x1000, 0,
                     0);
  };
  EXPECT_THAT(ReplayBytes(PerfsPipe(records)).gaps,
              ElementsAre(gap(GapCause::kNoCode, TraceError::kNoCode),
                          gap(GapCause::kOverflow, TraceError::kOverflow),
                          gap(GapCause::kAuxFull, TraceError::kLost),
                          gap(GapCause::kBadTrace, TraceError::kMismatch)));
}

TEST(Replay, PerfsTraceDoesNotFollowOnWhereItsBufferWasFull) {
  Bytes records;
  AppendAuxtraceInfo(TracingSession(), records);
  const auto add_chunk = [&](std::int32_t tid, std::uint64_t offset) {
    AppendAuxtraceHeader({.chunk = {.tid = tid, .offset = offset}, .size = 16}, records);
    Append(records, Counting(16));
  };
  add_chunk(7, 0);
  add_chunk(8, 0);
  for (const std::uint64_t offset : {0U, 8U}) {
    AppendSideband(SamplingSession().events[0].attr,
                   {AuxRecord{offset, 8, PERF_AUX_FLAG_TRUNCATED}, {.tid = 7, .id = kFirstId}},
                   records);
  }
  add_chunk(7, 16);

  std::vector<std::string> chunks;
  for (const AuxChunk& chunk : ReplayBytes(PerfsPipe(records)).trace) {
    chunks.push_back(
        fmt::format("{} {}+{} {}", chunk.tid, chunk.offset, chunk.bytes.size(), chunk.after_loss));
  }
  EXPECT_THAT(chunks, ElementsAre("7 0+8 false", "7 8+8 true", "8 0+16 false", "7 16+16 true"));
}

TEST(Replay, AnIndexCannotListAnAttachmentTwice) {
  const TempDir folder;
  const auto writer = PerfDataWriter::Create(folder / "f").value();
  ASSERT_TRUE(writer->SetSession(SamplingSession()) &&
              writer->WriteAttachment(OwnKind::kCode, Counting(8)) &&
              writer->WriteAttachment(OwnKind::kCode, Counting(16)) && writer->Finish({}));
  Bytes file = Slurp(folder / "f");
  ASSERT_EQ(ReplayBytes(file).attachments.size(), 2U);

  const FileSection data = Load<FileHeader>(file.data()).data;
  std::byte* const index = &file[data.offset + data.size - 3 * sizeof(std::uint64_t)];
  Store(index + sizeof(std::uint64_t), Load<std::uint64_t>(index));
  EXPECT_EQ(ReplayBytes(file).attachments.size(), 1U);
}

TEST(Replay, RecordsSpanCompressedRecordsOfEitherKind) {
  Bytes plain;
  for (std::uint64_t time = 1; time <= 50; ++time) AddSample(time, plain, time % 5);
  for (const std::size_t step : {3UL, 61UL, 1000UL}) {
    ZstdCompressor zstd(1);
    Bytes records;
    for (std::size_t at = 0; at < plain.size(); at += step) {
      Bytes piece;
      zstd.Compress(ByteSpan(plain).subspan(at, std::min(step, plain.size() - at)),
                    ZstdCompressor::Then::kFlush, piece);
      if (at / step % 2 == 0) {
        const auto size = static_cast<std::uint16_t>(8 + piece.size());
        AppendValue(records, perf_event_header{record_type::kCompressed, 0, size});
        Append(records, piece);
      } else {
        RecordBuilder record(records, record_type::kCompressed2);
        record.Put(std::uint64_t{piece.size()});
        record.PutBytes(piece);
      }
      RecordBuilder(records, record_type::kFinishedRound).Put();
    }
    const Replayed replayed = ReplayPiped(PerfsPipe(records));
    EXPECT_EQ(replayed.message(), "");
    EXPECT_EQ(replayed.records, plain) << step;
  }
}

TEST(Replay, AStreamIsDeliveredAsItArrivesAndCanBeStopped) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const UniqueFd sender(ends[1]);
  const Bytes preamble = PipePreamble(SamplingSession());
  ASSERT_TRUE(WriteAll(sender.get(), preamble));
  const auto source = ReplaySource::Open(UniqueFd(ends[0]), "socket");
  EXPECT_EQ((*source)->Next().value()->session->hostname, "host");

  Bytes records;
  AddSample(5, records);
  AppendEndOfRound(records);
  Append(records, Counting(3));  // The start of a record that never comes.
  ASSERT_TRUE(WriteAll(sender.get(), records));
  const Batch batch = (*source)->Next().value().value();
  EXPECT_FALSE(batch.records.empty());
  EXPECT_EQ(batch.records_until.ns, 5);

  const std::jthread stopper([&] { (*source)->Stop(); });
  while ((*source)->Next().value()) {
  }
}

enum class Order { kRingByRing, kBackwards, kShuffled };

class WithoutRounds : public testing::TestWithParam<std::tuple<Order, bool>> {};

INSTANTIATE_TEST_SUITE_P(Replay, WithoutRounds,
                         testing::Combine(testing::Values(Order::kRingByRing, Order::kBackwards,
                                                          Order::kShuffled),
                                          testing::Bool()));

TEST_P(WithoutRounds, TheConsumerHoldsOnlyAPartOfTheRecords) {
  const auto [order, piped] = GetParam();
  std::vector<std::uint64_t> sorted(24'000);
  std::iota(sorted.begin(), sorted.end(), 1);
  std::vector<std::uint64_t> times = sorted;
  if (order == Order::kRingByRing)
    std::ranges::stable_sort(times, {}, [](auto t) { return t % 8; });
  if (order == Order::kBackwards) std::ranges::reverse(times);
  // NOLINTNEXTLINE(bugprone-random-generator-seed)
  if (order == Order::kShuffled) std::ranges::shuffle(times, std::mt19937(3));
  Bytes records;
  for (const std::uint64_t time : times) AddSample(time, records, 250);

  Replayed replayed = piped ? ReplayPiped(PerfsPipe(records)) : ReplayBytes(PerfsPipe(records));
  EXPECT_EQ(replayed.message(), "");
  EXPECT_EQ(replayed.late_records, 0);
  EXPECT_LT(replayed.most_held, records.size() / 3);
  std::ranges::sort(replayed.times);
  EXPECT_TRUE(replayed.times == sorted);
}

// The corpus has no big-endian example of what follows, so it is spelled out.
template <typename... Fields>
Bytes BigEndianRecord(std::uint32_t type, Fields... fields) {
  Bytes bytes;
  RecordBuilder(bytes, type).Put(ByteSwap(fields)...);
  return bytes;
}

TEST(ByteOrder, BranchFlagsArePackedFromTheTop) {
  Attr attr;
  attr.sample_type = PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_WEIGHT;
  const std::uint64_t mispredicted_after_300_cycles_of_type_5 = 1UL << 63 | 300UL << 44 | 5UL << 40;
  Bytes bytes = BigEndianRecord(PERF_RECORD_SAMPLE, 1UL, 0x10UL, 0x20UL,
                                mispredicted_after_300_cycles_of_type_5, 8UL, 0x737461636b000000UL,
                                5UL, 77UL);
  SwapRecordBody(attr, bytes);
  const Sample sample = ParseSample(attr, Record(bytes.data())).value();
  EXPECT_THAT(sample.branch_stack[0], FieldsAre(0x10, 0x20, 1 | 300 << 4 | 5 << 20));
  EXPECT_EQ(AsText(sample.user_stack.first(sample.user_stack_valid)), "stack");
  EXPECT_EQ(sample.weight, 77);
}

TEST(ByteOrder, KernelSymbolsAndPokesKeepTheirBytes) {
  using U16 = std::uint16_t;
  Bytes symbol = BigEndianRecord(PERF_RECORD_KSYMBOL, 0x1000UL, 32U, U16{1}, U16{1}, 0x62706600U);
  SwapRecordBody(Attr(), symbol);
  EXPECT_THAT(std::get<KsymbolRecord>(ParseSideband(Attr(), Record(symbol.data()))->body),
              FieldsAre(0x1000, 32, 1, true, "bpf"));

  Bytes poke = BigEndianRecord(PERF_RECORD_TEXT_POKE, 0x1000UL, U16{1}, U16{3}, 0x61626364U);
  SwapRecordBody(Attr(), poke);
  const auto parsed = std::get<TextPokeRecord>(ParseSideband(Attr(), Record(poke.data()))->body);
  EXPECT_EQ(AsText(parsed.new_bytes), "bcd");
}

TEST(ByteOrder, AnAttrKeepsItsPrecisionAndItsLateFields) {
  Attr attr;
  const auto bytes = std::as_writable_bytes(std::span(&attr, 1));
  bytes[40] = std::byte{0x80};  // disabled
  bytes[41] = std::byte{0x01};  // The high bit of precise_ip.
  attr.clockid = ByteSwap(4);
  attr.sample_regs_intr = ByteSwap(0xffUL);
  attr.sample_max_stack = ByteSwap(std::uint16_t{127});
  attr.sig_data = ByteSwap(9UL);
  SwapAttr(attr);
  EXPECT_THAT((std::vector<std::uint64_t>{attr.disabled, attr.precise_ip, attr.sample_regs_intr,
                                          attr.sample_max_stack, attr.sig_data}),
              ElementsAre(1, 2, 0xff, 127, 9));
  EXPECT_EQ(attr.clockid, 4);
}

}  // namespace
}  // namespace auxreel::test
