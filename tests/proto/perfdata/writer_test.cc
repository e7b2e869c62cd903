#include "proto/perfdata/writer.h"

#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/record/build_id.h"
#include "tests/proto/perfdata/recordings.h"
#include "tests/support/build_id.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

struct Form {
  const char* name;
  bool pipe = false;
  int zstd_level = 0;
};

// Each test writes a recording and reads it back, in every form that there is.
class EveryForm : public testing::TestWithParam<Form> {
 protected:
  void SetUp() override {
    const WriterOptions options{.zstd_level = GetParam().zstd_level};
    writer = GetParam().pipe ? PerfDataWriter::ToSink(sink, options)
                             : PerfDataWriter::Create(path(), options).value();
  }

  [[nodiscard]] std::string path() const { return folder / GetParam().name; }
  [[nodiscard]] Bytes Written() const { return GetParam().pipe ? sink.bytes : Slurp(path()); }
  [[nodiscard]] Replayed Read() const {
    return GetParam().pipe ? ReplayPiped(Written()) : ReplayFile(path());
  }
  Replayed FinishAndRead() {
    EXPECT_TRUE(writer->Finish({}));
    Replayed replayed = Read();
    EXPECT_EQ(replayed.message(), "");
    return replayed;
  }

  // What stock perf prints for it.
  [[nodiscard]] Outcome Perf(const std::string& command) const {
    const std::string copy = folder.Write("copy", AsText(Written()));
    if (GetParam().pipe) return Shell("cat " + copy + " | perf " + command + " -i -");
    return Shell(fmt::format("zstd -qdfc {0} >{0}.plain && perf {1} -i {0}.plain", copy, command));
  }

  TempDir folder;
  MemorySink sink;
  std::unique_ptr<PerfDataWriter> writer;
};

INSTANTIATE_TEST_SUITE_P(PerfData, EveryForm,
                         testing::Values(Form{"file"}, Form{"file_z", false, 1}, Form{"file.zst"},
                                         Form{"pipe", true}, Form{"pipe_z", true, 1}),
                         [](const auto& form) {
                           std::string name = form.param.name;
                           std::ranges::replace(name, '.', '_');
                           return name;
                         });

TEST_P(EveryForm, TheSessionComesBack) {
  Session session = TracingSession();
  session.emulated = true;
  session.cpu_id = "GenuineIntel,6,85,4";
  session.command_line = {"auxreel", "", std::string(64, 'x')};
  session.pmu_names = {{8, "intel_pt"}};
  session.build_ids = {{"/bin/x", BuildIdFromHex("0102030405060708")}};
  ASSERT_TRUE(writer->SetSession(session));

  const Session read = *FinishAndRead().session;
  EXPECT_TRUE(read.emulated);
  EXPECT_THAT((std::vector{read.hostname, read.os_release, read.arch, read.cpu_id}),
              ElementsAre("host", "6.1", "x86_64", session.cpu_id));
  EXPECT_EQ(read.command_line, session.command_line);
  EXPECT_EQ(read.pmu_names, session.pmu_names);
  ASSERT_EQ(read.build_ids.size(), 1);
  EXPECT_EQ(read.build_ids[0].id, session.build_ids[0].id);
  ASSERT_EQ(read.events.size(), 2);
  EXPECT_EQ(read.events[1].name, "intel_pt//u");
  EXPECT_THAT(read.events[1].instances, ElementsAre(FieldsAre(21, 0, 0, -1)));
  EXPECT_THAT(*read.pt,
              FieldsAre(8, testing::Optional(FieldsAre(10, 300, 400)), SwitchSource::kCpuWide,
                        false, true, 50, 2, 24, session.pt->filter, true));
}

TEST_P(EveryForm, RecordsComeBackAndPerfReadsThem) {
  Bytes records;
  for (std::uint64_t time = 1; time <= 5000; ++time) AddSample(time, records, time % 40);
  ASSERT_TRUE(writer->SetSession(SamplingSession()));
  ASSERT_TRUE(writer->WriteRecords(records));
  ASSERT_TRUE(writer->EndRound());

  EXPECT_TRUE(FinishAndRead().records == records);
  const Outcome perf = Perf("script -G -F event,time");
  EXPECT_EQ(perf.status, 0) << perf.err;
  EXPECT_EQ(Lines(perf.out).size(), 5000);
}

TEST_P(EveryForm, ASessionMayGrow) {
  Session session = SamplingSession();
  Bytes records;
  const auto write_sample = [&](std::uint64_t id) {
    Bytes record;
    AppendSample(session.events[0].attr, {{.time = {id}, .id = id}}, record);
    Append(records, record);
    ASSERT_TRUE(writer->SetSession(session) && writer->WriteRecords(record) && writer->Flush());
  };
  write_sample(kFirstId);
  session.events.Add({session.events[0].attr, "late", {{.id = 20}}});
  write_sample(20);
  // More than one ATTR record has room for.
  for (std::uint64_t id = 100; id < 9100; ++id) session.events.AddInstance(0, {.id = id, .cpu = 1});
  write_sample(9099);

  for (const Replayed& replayed : {Read(), FinishAndRead()}) {
    ASSERT_EQ(replayed.session->events.size(), 2);
    EXPECT_EQ(replayed.session->events[1].name, "late");
    EXPECT_EQ(replayed.session->events.FindId(9099), 0);
    EXPECT_EQ(replayed.session->events.FindInstance(9099)->cpu, 1);
    EXPECT_EQ(replayed.records, records);
  }
  EXPECT_THAT(Lines(Perf("script -F event").out),
              ElementsAre(HasSubstr("cpu-clock"), HasSubstr("late"), HasSubstr("cpu-clock")));
}

TEST_P(EveryForm, EachGapComesBackOnce) {
  const std::vector<Gap> gaps{
      {.cause = GapCause::kSlowClient, .time = {5}, .count = 3},
      {.cause = GapCause::kOverload, .time = {6}, .cpu = 1, .bytes = 4096},
      {GapCause::kBadTrace, TraceError::kMismatch, {7}, 1, 2, 3, 0x1000, 0, 0}};
  ASSERT_TRUE(writer->SetSession(SamplingSession()));
  for (const Gap& gap : gaps) ASSERT_TRUE(writer->WriteGap(gap));
  Bytes kernels_own;
  AppendSideband(SamplingSession().events[0].attr, {LostRecord{kFirstId, 9}}, kernels_own);
  ASSERT_TRUE(writer->WriteRecords(kernels_own));

  const Replayed replayed = FinishAndRead();
  EXPECT_EQ(replayed.records, kernels_own);
  ASSERT_EQ(replayed.gaps.size(), gaps.size());
  for (std::size_t i = 0; i < gaps.size(); ++i) {
    const Gap& gap = gaps[i];
    EXPECT_THAT(replayed.gaps[i], FieldsAre(gap.cause, gap.error, gap.time, gap.cpu, gap.pid,
                                            gap.tid, gap.ip, gap.count, gap.bytes));
  }
  const std::string shown = Perf("script --show-lost-events").out;
  EXPECT_THAT(shown, HasSubstr("lost 3"));
  EXPECT_THAT(shown, HasSubstr("ip 0x1000 code 6"));
}

TEST_P(EveryForm, TraceMayBeCutAnywhere) {
  ASSERT_TRUE(writer->SetSession(TracingSession()));
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  std::array<Bytes, 2> streams;
  std::array<std::vector<std::size_t>, 2> losses;
  for (int i = 0; i < 400; ++i) {
    const auto stream = static_cast<std::uint32_t>(random() % 2);
    const Bytes bytes = Counting(i == 200 ? 600'001 : 1 + random() % 20, streams[stream].size());
    const bool after_loss = random() % 16 == 0;
    if (after_loss) losses[stream].push_back(streams[stream].size());
    ASSERT_TRUE(writer->WriteTrace({.stream = stream,
                                    .cpu = static_cast<std::int32_t>(stream),
                                    .offset = streams[stream].size(),
                                    .after_loss = after_loss,
                                    .bytes = TraceBytes(bytes)}));
    Append(streams[stream], bytes);
  }

  const Replayed replayed = FinishAndRead();
  EXPECT_EQ(replayed.late_chunks, 0);
  std::array<Bytes, 2> read;
  std::array<std::vector<std::size_t>, 2> read_losses;
  for (const AuxChunk& chunk : replayed.trace) {
    EXPECT_EQ(chunk.offset, read[chunk.stream].size());
    if (chunk.after_loss) read_losses[chunk.stream].push_back(chunk.offset);
    Append(read[chunk.stream], chunk.bytes.ReadAll().value());
  }
  EXPECT_TRUE(read == streams);
  EXPECT_EQ(read_losses, losses);
}

TEST_P(EveryForm, AttachmentsComeBackFinishedOrNot) {
  const Bytes large = Counting(3 * kOwnPieceSize + 5);
  ASSERT_TRUE(writer->SetSession(SamplingSession()));
  ASSERT_TRUE(writer->WriteAttachment(OwnKind::kCode, large));
  ASSERT_TRUE(writer->WriteAttachment(OwnKind::kTrigger, {}) && writer->Flush());

  for (const Replayed& replayed : {Read(), FinishAndRead()}) {
    ASSERT_EQ(replayed.attachments.size(), 2);
    EXPECT_TRUE(replayed.attachments[0].ReadAll().value() == large);
    EXPECT_EQ(replayed.attachments[1].kind(), OwnKind::kTrigger);
    Bytes across(4);
    ASSERT_TRUE(replayed.attachments[0].Read(kOwnPieceSize - 2, across));
    EXPECT_EQ(across, Counting(4, kOwnPieceSize - 2));
    EXPECT_FALSE(replayed.attachments[0].Read(large.size() - 3, across));
  }
}

// The second ring is drained late, and the batches say so.
TEST_P(EveryForm, RoundsNeverPassTheBatchesWatermarks) {
  for (std::uint64_t now = 10'000; now < 110'000; now += 1000) {
    Batch batch{.records_until = {now - 4000}};
    if (now == 10'000) batch.session = std::make_shared<Session>(SamplingSession());
    AddSample(now, batch.records);
    AddSample(now - 4999, batch.records);
    ASSERT_TRUE(writer->WriteBatch(batch));
  }
  const Replayed replayed = FinishAndRead();
  EXPECT_EQ(replayed.times.size(), 200);
  EXPECT_EQ(replayed.late_records, 0);
  EXPECT_LT(replayed.most_held, replayed.records.size() / 4);
  const Outcome script = Perf("script");
  EXPECT_EQ(script.status, 0) << script.err;
  EXPECT_THAT(script.err, testing::Not(HasSubstr("out of order")));
}

TEST_P(EveryForm, AnyCutGivesAllThatWasFlushedBeforeIt) {
  Session session = SamplingSession();
  std::map<std::size_t, std::size_t> samples_by_size{{0, 0}};
  for (std::uint64_t time = 1; time <= 12; ++time) {
    if (time == 6) session.events.Add({session.events[0].attr, "late", {{.id = 20}}});
    Batch batch{.session = std::make_shared<Session>(session), .records_until = {time}};
    AddSample(time, batch.records);
    ASSERT_TRUE(writer->WriteBatch(batch));
    samples_by_size[Written().size()] = time;
  }
  const Bytes all = FinishAndRead().records;
  const Bytes whole = Written();
  for (std::size_t size = 1; size < whole.size(); size += 7) {
    const Replayed cut = ReplayBytes(ByteSpan(whole).first(size));
    if (size < 4 && whole[0] != std::byte{'P'}) continue;  // Too little to tell that it is zstd.
    ASSERT_THAT(cut.message(), HasSubstr("offset")) << size;
    ASSERT_EQ(cut.verdict.error().kind, ErrorKind::kDamaged) << size;
    ASSERT_GE(cut.times.size(), std::prev(samples_by_size.upper_bound(size))->second) << size;
    ASSERT_TRUE(AsText(all).starts_with(AsText(cut.records))) << size;
    if (!cut.times.empty()) {
      ASSERT_EQ(cut.session->hostname, "host") << size;
    }
  }
}

TEST(PerfDataWriter, ALargeBufferReachesTheSinkWithoutACopy) {
  struct : ByteSink {
    Result<> Write(ByteSpan bytes) override {
      latest = bytes.data();
      return {};
    }
    const std::byte* latest = nullptr;
  } sink;
  Bytes records;
  for (std::uint64_t time = 1; time <= 1000; ++time) AddSample(time, records);
  const auto writer = PerfDataWriter::ToSink(sink);
  ASSERT_TRUE(writer->SetSession(SamplingSession()) && writer->WriteRecords(records));
  EXPECT_EQ(sink.latest, records.data());
}

TEST(PerfDataWriter, AnExistingFileStaysUntilTheRecordingIsWhole) {
  const TempDir folder;
  const std::string path = folder.Write("perf.data", "precious");
  ASSERT_TRUE(PerfDataWriter::Create(path).value()->Finish({}));
  EXPECT_EQ(ReadFile(path), "precious");

  const auto writer = PerfDataWriter::Create(path).value();
  ASSERT_TRUE(writer->SetSession(SamplingSession()));
  EXPECT_EQ(ReadFile(path), "precious");
  EXPECT_THAT(ReadFile(path + ".partial").value(), testing::StartsWith("PERFILE2"));
  ASSERT_TRUE(writer->Finish({}));
  EXPECT_EQ(Shell("cd " + folder.path() + " && ls -A && stat -c %a perf.data").out,
            "perf.data\n600\n");
}

TEST(PerfDataWriter, AFolderThatIsMissingIsToldAtOnce) {
  const TempDir folder;
  EXPECT_THAT(PerfDataWriter::Create(folder / "no/perf.data").error().message,
              HasSubstr("No such file or directory"));
}

TEST(PerfDataWriter, BuildIdsOfMapsAreListedForPerf) {
  const TempDir folder;
  Batch batch{.session = std::make_shared<Session>(SamplingSession())};
  AppendSideband(batch.session->events[0].attr,
                 {MmapRecord{.build_id = BuildIdFromHex("00112233445566778899aabbccddeeff"),
                             .path = "/opt/app"}},
                 batch.records);
  const auto writer = PerfDataWriter::Create(folder / "f").value();
  ASSERT_TRUE(writer->WriteBatch(batch) && writer->Finish({}));
  EXPECT_THAT(Shell("perf buildid-list -i " + folder / "f").out,
              testing::ContainsRegex("00112233445566778899aabbccddeeff +/opt/app"));
}

TEST(PerfDataWriter, PerfInjectRewritesOurFile) {
  const TempDir folder;
  Bytes records;
  AddSample(1, records);
  const auto writer = PerfDataWriter::Create(folder / "ours").value();
  ASSERT_TRUE(writer->SetSession(SamplingSession()) && writer->WriteRecords(records) &&
              writer->WriteAttachment(OwnKind::kCode, Counting(100)) && writer->Finish({}));
  const Outcome perf = Shell("cd " + folder.path() + " && perf inject -i ours -o perfs");
  ASSERT_EQ(perf.status, 0) << perf.err;
  const Replayed replayed = ReplayFile(folder / "perfs");
  EXPECT_EQ(replayed.message(), "");
  EXPECT_EQ(replayed.records, records);
}

TEST(PerfDataWriter, AnAttrFromANewKernelIsWrittenAsOneThatPerfAccepts) {
  Attr attr = SamplingSession().events[0].attr;
  attr.size = 144;
  attr.branch_sample_type = kSampleBranchCounters;
  std::as_writable_bytes(std::span(&attr, 1))[44] |= std::byte{0xc0};  // Deferred call chains.
  Session session;
  session.events.Add({attr, "cpu-clock", {{kFirstId}}});
  Bytes records;
  AddSample(1, records);
  const TempDir folder;
  const auto writer = PerfDataWriter::Create(folder / "f").value();
  ASSERT_TRUE(writer->SetSession(session) && writer->WriteRecords(records) && writer->Finish({}));
  const Outcome perf = Shell("perf script -F event -i " + folder / "f");
  EXPECT_EQ(perf.out + perf.err, "cpu-clock: \n");
}

}  // namespace
}  // namespace auxreel::test
