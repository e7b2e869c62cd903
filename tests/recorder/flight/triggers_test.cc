#include <csignal>
#include <filesystem>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "decoder/archive/stored_files.h"
#include "decoder/program/image_store.h"
#include "kernel-iface/emulator/machine.h"
#include "recorder/flight/condition.h"
#include "recorder/flight/record_history.h"
#include "recorder/flight/snapshot_coverage.h"
#include "recorder/flight/snapshot_folder.h"
#include "tests/support/paths.h"

namespace auxreel {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;
using Kind = Condition::Kind;

TEST(Condition, ReadsEachForm) {
  const Condition slow = ParseCondition(" std::vector<int>::operator>(int) >1.5 ms ").value();
  EXPECT_EQ(slow.kind, Kind::kSlowCall);
  EXPECT_EQ(slow.function, "std::vector<int>::operator>(int)");
  EXPECT_EQ(slow.threshold, 1500us);

  EXPECT_EQ(ParseCondition("offcpu>10ms")->kind, Kind::kOffCpu);
  EXPECT_EQ(ParseCondition("exit")->kind, Kind::kExit);
  EXPECT_EQ(ParseCondition("exit > 1s")->function, "exit");
  EXPECT_EQ(ParseCondition("signal::raise > 1s")->function, "signal::raise");
  EXPECT_EQ(ParseCondition("call:a::b<c>")->function, "a::b<c>");
  EXPECT_EQ(ParseCondition("call:memcpy@GLIBC_2.2.5")->file, "");
  EXPECT_EQ(ParseCondition("call: f @ ./lib.so")->file, "./lib.so");
  EXPECT_EQ(ParseCondition("signal:SEGV, sigabrt,64")->signals,
            1ULL << (SIGSEGV - 1) | 1ULL << (SIGABRT - 1) | 1ULL << 63);
}

TEST(Condition, RefusesTheRest) {
  for (const char* text : {"", "main", "> 5ms", "call:", "signal:", "signal:SEGFAULT", "signal:0",
                           "main > 5", "main > 0", "main < 5ms", "main > 2h"}) {
    EXPECT_FALSE(ParseCondition(text)) << text;
  }
}

TEST(StoredTrigger, SurvivesARoundTripAndRefusesACut) {
  const Trigger trigger{"f > 1ms", "f", 1, 2, {3}, {4}, 5, 6, 7, 8};
  const Bytes payload = EncodeTrigger(trigger);
  EXPECT_EQ(ParseTrigger(payload), trigger);
  EXPECT_EQ(ParseTrigger(ByteSpan(payload).first(payload.size() - 1)), std::nullopt);
}

class Folder : public testing::Test {
 protected:
  static Result<std::string> Add(SnapshotFolder& folder, std::size_t size) {
    const UniqueFd file = folder.NewFile().value();
    AUXREEL_TRY(WriteAll(file.get(), Bytes(size)));
    return folder.Keep(file);
  }

  std::vector<std::string> Names() {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(dir_.path())) {
      names.push_back(entry.path().filename());
    }
    return names;
  }

  test::TempDir dir_;
};

TEST_F(Folder, KeepsTheNewestAndLeavesOtherFilesAlone) {
  dir_.Write("snapshot-000007.data", "of an earlier run");
  dir_.Write("snapshot-1.data", "somebody's copy");
  SnapshotFolder folder = SnapshotFolder::Open(dir_.path(), 2, 1000).value();
  const auto unfinished = folder.NewFile();
  ASSERT_TRUE(Add(folder, 10));
  ASSERT_TRUE(Add(folder, 10));

  EXPECT_THAT(Names(), UnorderedElementsAre("snapshot-1.data", "snapshot-000008.data",
                                            "snapshot-000009.data"));
}

TEST_F(Folder, StaysWithinItsSize) {
  SnapshotFolder folder = SnapshotFolder::Open(dir_.path(), 100, 1000).value();
  for (const std::size_t size : {400U, 400U, 600U}) ASSERT_TRUE(Add(folder, size));

  EXPECT_THAT(Add(folder, 1001).error().message, HasSubstr("max-disk"));
  EXPECT_THAT(Names(), UnorderedElementsAre("snapshot-000002.data", "snapshot-000003.data"));
}

class WindowTest : public testing::Test {
 protected:
  WindowTest() {
    attr_.sample_type |= PERF_SAMPLE_CPU;
    session_->events.Add({attr_, "pt", {{.id = 1}}});
    session_->pt = PtInfo{.time = TimeConversion{}};
    session_->pt->per_cpu = true;
  }

  void Put(const SidebandBody& body, std::int32_t tid, std::uint64_t time, Bytes& out) {
    AppendSideband(attr_, {body, {tid, tid, {time}, 1, 0, 0}}, out);
  }

  // A process that starts, is sampled and ends, from `time` on. Its records are out of order.
  void Live(std::int32_t pid, std::uint64_t time) {
    Batch batch{.session = session_, .records_until = {time + 10}};
    Put(ExitRecord{{pid, 1, pid, 1, {time + 3}}}, pid, time + 3, batch.records);
    AppendSample(attr_, {{pid, pid, {time + 2}, 1}}, batch.records);
    Put(CommRecord{pid, pid, "short-lived", true}, pid, time, batch.records);
    Put(
        MmapRecord{
            .pid = pid, .tid = pid, .start = 4096, .size = 4096, .prot = 5, .path = "//anon"},
        pid, time + 1, batch.records);
    window_.Add(std::move(batch), passed_on_);
  }

  static std::vector<std::uint32_t> Types(ByteSpan records) {
    std::vector<std::uint32_t> types;
    for (const Record record : Records(records)) types.push_back(record.type());
    return types;
  }

  // A ring of 4 KiB with a PSB+ at each of these times, 1 KiB apart.
  static AuxChunk Ring(std::initializer_list<std::uint64_t> times) {
    Bytes bytes;
    for (const std::uint64_t time : times) {
      for (int i = 0; i < 8; ++i) AppendValue(bytes, std::uint16_t{0x8202});
      AppendValue(bytes, time << 8 | 0x19);
      bytes.resize(AlignUp(bytes.size(), 1024));
    }
    return {.cpu = 0, .after_loss = true, .bytes = TraceBytes(std::move(bytes))};
  }

  Attr attr_ = emulator::EventAttr(0);
  std::shared_ptr<Session> session_ = std::make_shared<Session>();
  std::unique_ptr<FileOpener> files_ = MakeStoredFiles();
  ImageStore images_{*files_};
  TaskTable tasks_{images_};
  RecordHistory window_{tasks_, 1 << 20, [](const Sideband&) {}};
  Bytes passed_on_;
};

TEST_F(WindowTest, ASnapshotStartsWithTheStateAndNothingIsPassedOnTwice) {
  Live(7, 100);
  const Bytes first = window_.Snapshot({{102}, {103}}, passed_on_);
  const Bytes second = window_.Snapshot({{102}, {110}}, passed_on_);
  window_.DropBefore({110}, passed_on_);

  const auto all =
      ElementsAre(PERF_RECORD_COMM, PERF_RECORD_MMAP2, PERF_RECORD_SAMPLE, PERF_RECORD_EXIT);
  EXPECT_THAT(Types(first), ElementsAre(PERF_RECORD_COMM, PERF_RECORD_MMAP2, PERF_RECORD_SAMPLE));
  EXPECT_THAT(Types(second), all);
  EXPECT_THAT(Types(passed_on_), all);
}

TEST_F(WindowTest, TaskStateStaysBounded) {
  constexpr std::uint64_t kSecond = 1'000'000'000;
  std::size_t halfway = 0;
  for (std::int32_t pid = 10; pid < 4000; ++pid) {
    const std::uint64_t time = static_cast<std::uint64_t>(pid) * kSecond;
    Live(pid, time);
    window_.DropBefore({time - 5 * kSecond}, passed_on_);
    if (pid == 2000) halfway = tasks_.CountEntries();
  }
  EXPECT_LE(tasks_.CountEntries(), halfway);
  EXPECT_THAT(Types(passed_on_), testing::Not(testing::Contains(PERF_RECORD_SAMPLE)));
}

TEST_F(WindowTest, TraceIsCutAtTheLastPsbBeforeTheWindow) {
  std::vector<AuxChunk> trace{Ring({100, 200, 300, 400}), Ring({500, 600})};
  trace[1].cpu = 1;
  EXPECT_THAT(TrimTrace(trace, *session_, {250}),
              ElementsAre(std::pair(0, PerfTime{200}), std::pair(1, PerfTime{500})));

  EXPECT_EQ(trace[0].bytes.size(), 3 * 1024);
  EXPECT_EQ(trace[1].bytes.size(), 2 * 1024);
}

TEST_F(WindowTest, TraceFromBeforeTheWindowKeepsItsThreadsAndTheirMaps) {
  Live(7, 100);
  Batch batch{.records_until = {10'000}};
  for (const std::uint64_t time : {200U, 300U, 400U, 500U}) {
    Put(SwitchRecord{}, 8, time, batch.records);
    Put(SwitchRecord{.out = true}, 8, time + 50, batch.records);
  }
  window_.Add(std::move(batch), passed_on_);
  window_.DropBefore({9000}, passed_on_);

  const auto lead_in = [&](std::uint64_t psb) {
    return Types(window_.Snapshot({{9000}, {10'000}, {{0, {psb}}}}, passed_on_));
  };
  EXPECT_EQ(std::ranges::count(lead_in(420), PERF_RECORD_SWITCH), 5);
  EXPECT_EQ(std::ranges::count(lead_in(420), PERF_RECORD_MMAP2), 0);
  EXPECT_EQ(std::ranges::count(lead_in(102), PERF_RECORD_SWITCH), 8);
  EXPECT_EQ(std::ranges::count(lead_in(102), PERF_RECORD_MMAP2), 1);
  EXPECT_TRUE(window_.IsIdleSince(0, {9000}));
  EXPECT_FALSE(window_.IsIdleSince(0, {520}));
}

TEST_F(WindowTest, EverySnapshotHasItsGapsAndSubscribersGetEachOnce) {
  window_.Add({.session = session_, .gaps = {{.time = {50}}, {.time = {150}}}}, passed_on_);
  std::vector<Gap> sent;
  EXPECT_EQ(window_.Gaps({100}, {200}, sent).size(), 1);
  EXPECT_EQ(window_.Gaps({120}, {220}, sent).size(), 1);
  EXPECT_EQ(sent.size(), 1);
}

class Coverage : public WindowTest {
 protected:
  // In milliseconds: a call from 200 to 700.
  Coverage() {
    snapshot_.trigger = {
        .when = "f > 1ms", .function = "f", .tid = 7, .start = At(200), .time = At(700)};
  }

  static PerfTime At(std::uint64_t ms) { return {ms * 1'000'000}; }
  void Switch(std::uint64_t ms, bool out = false) {
    Put(SwitchRecord{.out = out}, 7, At(ms).ns, snapshot_.records);
  }
  void RingFrom(std::uint64_t ms) { snapshot_.trace = {Ring({At(ms).ns, At(ms + 1).ns})}; }
  SnapshotCoverage Judge() { return SnapshotCoverage::Of(snapshot_, At(100), {}); }

  Batch snapshot_{.session = session_, .snapshot = true};
};

TEST_F(Coverage, OnlyARingThatWrappedOverTheThreadLimitsItsTrace) {
  RingFrom(500);
  Switch(100);
  EXPECT_EQ(Judge().missing_ns, At(300).ns);

  Switch(300, /*out=*/true);
  Switch(600);
  EXPECT_EQ(Judge().missing_ns, At(100).ns);

  snapshot_.trace[0].after_loss = false;
  EXPECT_FALSE(Judge().incomplete());
}

TEST_F(Coverage, ACallThatIsNotInTheTraceIsSaidToBeMissing) {
  snapshot_.trigger->start = {};
  RingFrom(650);
  EXPECT_TRUE(Judge().lacks_trigger) << "the thread ran where nothing was recorded";
  Switch(100);
  EXPECT_FALSE(Judge().incomplete());
  EXPECT_EQ(Judge().reach, 50ms);
  RingFrom(750);
  EXPECT_TRUE(Judge().lacks_trigger) << "it has been overwritten";
  snapshot_.trace.clear();
  EXPECT_THAT(Judge().Describe(*snapshot_.trigger), HasSubstr("what fired is missing"));

  Judge().MarkIn(snapshot_);
  EXPECT_THAT(snapshot_.gaps, ElementsAre(testing::Field(&Gap::time, At(700))));
}

TEST_F(Coverage, WithoutTimesAWrappedRingIsNotTakenForWhole) {
  Switch(100);
  Bytes untimed;
  for (int i = 0; i < 8; ++i) AppendValue(untimed, std::uint16_t{0x8202});
  untimed.resize(4096);
  snapshot_.trace = {{.cpu = 0, .bytes = TraceBytes(std::move(untimed))}};
  EXPECT_FALSE(Judge().incomplete());
  snapshot_.trace[0].after_loss = true;
  EXPECT_THAT(Judge().Describe(*snapshot_.trigger), HasSubstr("may be missing"));
  snapshot_.trace[0].bytes = TraceBytes(Bytes(4096));
  EXPECT_TRUE(Judge().lacks_trigger) << "there is no PSB";
}

}  // namespace
}  // namespace auxreel
