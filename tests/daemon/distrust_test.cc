// The daemon's side of a worker that lies: in its messages, its queues and its requests for files.
#include <fcntl.h>
#include <sys/mman.h>

#include <filesystem>
#include <random>
#include <thread>

#include <gmock/gmock.h>

#include "base/file.h"
#include "daemon/ipc/datagram.h"
#include "daemon/ipc/message_window.h"
#include "daemon/recording/worker_files.h"
#include "daemon/recording/worker_programs.h"
#include "daemon/subscribers/queue_writer.h"
#include "kernel-iface/procfs/live_files.h"
#include "tests/support/as_root.h"
#include "tests/support/paths.h"

namespace auxreel {
namespace {

using ::testing::HasSubstr;

// Both ends of a window in one process.
struct Ends {
  explicit Ends(std::size_t window_size, std::size_t max_message_bytes = 1 << 20)
      : window(window_size),
        daemon(std::move(sockets.ours), window, max_message_bytes, [] { return true; }),
        worker(std::move(sockets.theirs), window) {}

  Bytes window;
  SocketPair sockets = SocketPair::Open().value();
  MessageWindow daemon;
  MessageWindow worker;
};

template <typename T>
std::optional<T> ReceiveOn(MessageWindow& window) {
  T value{};
  if (!window.Receive([&](Unpacker& in) { Unpack(in, value); })) return std::nullopt;
  return value;
}

TEST(MessageWindow, ACommandArrivesWholeThroughAnyWindow) {
  auto session = std::make_shared<Session>();
  session->events.Add({.name = "cycles", .instances = {{.id = 7, .cpu = 3}}});
  session->pmu_names[9] = "intel_pt";
  const Bytes trace(1000, std::byte{0x82});
  const call::Command sent =
      call::Feed{.batch = {.session = session,
                           .trace = {{.cpu = 3, .bytes = TraceBytes(trace)}},
                           .trigger = Trigger{.when = "exit"}},
                 .news = {.joiners = {{.stream = {.filter = {.comms = {"a", "b"}}}}}}};
  for (const std::size_t size : {1, 7, 64, 4096}) {
    Ends ends(size);
    const std::jthread sender([&] { ends.daemon.Send(-1, sent); });
    const auto feed = std::get<call::Feed>(ReceiveOn<call::Command>(ends.worker).value());
    EXPECT_EQ(feed.batch.session->events.FindInstance(7)->cpu, 3);
    EXPECT_EQ(feed.batch.session->pmu_names, session->pmu_names);
    EXPECT_EQ(feed.batch.trace.at(0).bytes.ReadAll(), trace);
    EXPECT_EQ(feed.batch.trigger, Trigger{.when = "exit"});
    EXPECT_THAT(feed.news.joiners.at(0).stream.filter.comms, testing::ElementsAre("a", "b"));
  }
}

TEST(MessageWindow, RefusesWhatIsTooLongCutShortOrFollowedByMore) {
  Ends small(4096, 100);
  small.worker.Send(-1, std::string(200, 'x'));
  EXPECT_FALSE(ReceiveOn<std::string>(small.daemon));

  Ends cut(4096);
  cut.worker.Send(-1, UINT64_MAX);  // A count, and none of the items.
  EXPECT_FALSE(ReceiveOn<std::vector<std::string>>(cut.daemon));

  Ends longer(4096);
  longer.worker.Send(-1, 1, 2);
  EXPECT_FALSE(ReceiveOn<int>(longer.daemon));
}

TEST(MessageWindow, DamagedRequestsAreRefusedOrHarmless) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    Ends ends(4096);
    ends.worker.Send(-1, call::Request(call::KeepSnapshot{Fail("it is full")}));
    ends.window[random() % 48] = static_cast<std::byte>(random());
    const auto request = ReceiveOn<call::Request>(ends.daemon);
    refused += request ? 0 : 1;
    const auto* file = request ? std::get_if<call::FileRequest>(&*request) : nullptr;
    const auto* keep = file != nullptr ? std::get_if<call::KeepSnapshot>(file) : nullptr;
    if (keep == nullptr || keep->written) continue;
    EXPECT_GE(keep->written.error().errnum, 0);
    EXPECT_LE(keep->written.error().kind, ErrorKind::kClosedPipe);
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(100), testing::Lt(400)));
}

class SharedQueue : public testing::Test {
 protected:
  SharedQueue() {
    outbox_.SetLimits({.room = 1000, .user_room = 2000, .least_room = 10});
    outbox_.Follow(QueueReader::Open(bytes_, nullptr, writer_.offset()));
  }

  void Write(std::string_view text) {
    writer_.AddData(memory_.Copy(AsBytes(text)));
    writer_.Commit({.samples = ++samples_});
  }

  std::string Read(std::size_t most = SIZE_MAX) {
    std::string text;
    for (const ByteSpan span : outbox_.Peek()) text += AsText(span);
    text.resize(std::min(text.size(), most));
    outbox_.Consume(text.size());
    return text;
  }

  alignas(kQueueAlignment) std::array<std::byte, 1 << 16> bytes_{};
  QueueMemory memory_{bytes_, -1};
  QueueWriter writer_{memory_, 1001, /*framed=*/false};
  Mailbox<ClientId> sendable_;
  Outbox outbox_{1, sendable_};
  std::uint64_t samples_ = 0;
};

TEST_F(SharedQueue, DeliversEveryByteOnceAndUsesItsMemoryAgain) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  std::string written;
  std::string read;
  while (written.size() < 20 * bytes_.size()) {
    if (writer_.bytes() <= writer_.room()) {
      const std::string text(1 + random() % 700, static_cast<char>('a' + samples_ % 26));
      Write(text);
      written += text;
    }
    read += Read(random() % 600);
    writer_.Collect();
  }
  EXPECT_TRUE(read + Read() == written);
  writer_.Collect();
  EXPECT_EQ(memory_.held(), 0);
}

TEST_F(SharedQueue, OnlyTheUserWhoHoldsTooMuchHasLessRoom) {
  QueueWriter same_user(memory_, 1001, /*framed=*/false);
  QueueWriter other_user(memory_, 1002, /*framed=*/false);
  std::vector<std::unique_ptr<QueueReader>> readers;
  for (const QueueWriter* writer : {&same_user, &other_user}) {
    readers.push_back(QueueReader::Open(bytes_, nullptr, writer->offset()));
    readers.back()->SetLimits({.room = 1000, .user_room = 2000, .least_room = 10});
  }
  const auto chunk = memory_.Allocate(1500);
  writer_.AddData(chunk);
  same_user.AddData(chunk);
  EXPECT_EQ(same_user.room(), 1000) << "a chunk that they share counts once";
  writer_.AddData(memory_.Allocate(1500));
  EXPECT_EQ(same_user.room(), 10);
  EXPECT_EQ(other_user.room(), 1000);
}

TEST_F(SharedQueue, OurOwnEndFollowsWhatWasCommittedAndNothingLater) {
  Write("one ");
  EXPECT_EQ(Read(2), "on");
  Write("two ");
  writer_.AddData(memory_.Copy(AsBytes("half ")));
  EXPECT_EQ(outbox_.Seal().value().totals.value().samples, 2);
  Write("late ");
  outbox_.Send({std::byte{'.'}});
  EXPECT_EQ(Read(), "e two .");
}

TEST_F(SharedQueue, ScribblingNeverLeadsOutsideTheMemory) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  std::size_t pieces = 0;
  for (int round = 0; round < 300; ++round) {
    // Small multiples of the alignment make links that lead somewhere, and in rings.
    for (std::size_t at = 0; at < 4096; at += 8) {
      Store(&bytes_[at], random() % 8 == 0 ? random() : random() % 64 * kQueueAlignment);
    }
    const auto reader = QueueReader::Open(bytes_, nullptr, (1 + random() % 60) * kQueueAlignment);
    if (round % 50 == 0) reader->Seal();
    for (int step = 0; step < 100; ++step) {
      const auto piece = reader->Next();
      if (!piece) break;
      ASSERT_LE(piece->size, bytes_.size());
      ASSERT_LE(piece->offset, bytes_.size() - piece->size);
      ++pieces;
    }
  }
  EXPECT_GT(pieces, 100);
  EXPECT_EQ(QueueReader::Open(bytes_, nullptr, bytes_.size() - kQueueAlignment), nullptr);
  EXPECT_EQ(QueueReader::Open(bytes_, nullptr, 8), nullptr);
}

class Requests : public testing::Test {
 protected:
  // As if the kernel had said that this process maps `path`.
  call::OpenMapped Announce(const std::string& path) {
    auto session = std::make_shared<Session>();
    EventInfo event;
    event.attr.exclude_kernel = 1;
    session->events.Add(event);
    const MmapRecord record{.pid = getpid(), .tid = getpid(), .prot = PROT_EXEC, .path = path};
    Batch batch{.session = session};
    AppendSideband(event.attr, {record}, batch.records);
    live_.maps.Note(batch);
    return {OwnedMapping::Of(record)};
  }

  test::TempDir dir_;
  const std::string secret_ = dir_.Write("secret", std::string(100, 's'));
  const std::string program_ = test::BuildPath("bin/auxreeld");
  RecordingConfig config_;
  LiveAccess live_{MakeLiveFiles()};
  WorkerFiles files_{config_, {}, live_};
};

TEST_F(Requests, ALiveWorkerGetsWhatIsMappedAndProgramsAndNothingElse) {
  EXPECT_FALSE(
      files_.Serve(call::OpenMapped{OwnedMapping::Of({.pid = getpid(), .path = secret_})}));
  EXPECT_FALSE(files_.Serve(call::OpenAs{getpid(), secret_}));
  EXPECT_FALSE(files_.Serve(call::OpenAs{getpid(), program_ + std::string("\0x", 2)}));
  EXPECT_FALSE(files_.Serve(call::OpenPath{program_}));
  EXPECT_FALSE(files_.Serve(call::OpenKernelFile{"self/environ"}));
  EXPECT_FALSE(files_.Serve(call::NewScratchFile{.in_memory = false}));
  EXPECT_FALSE(files_.Serve(call::AppendFrame{Bytes(1), true}));

  EXPECT_TRUE(files_.Serve(Announce(secret_)));
  EXPECT_TRUE(files_.Serve(call::OpenAs{getpid(), program_}));
  EXPECT_TRUE(files_.Serve(call::OpenKernelFile{"kallsyms"}));
  EXPECT_THAT(files_.Serve(call::OpenKernelFile{"kcore"}).error().message, HasSubstr("not let"));
}

TEST_F(Requests, AMembersWorkerGetsNothingThroughAnothersProcess) {
  if (test::RanAgainAsRoot()) return;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  const call::OpenMapped by_link = Announce(self.substr(self.rfind('/')));
  EXPECT_TRUE(files_.Serve(by_link));
  live_.files = MakeLiveFiles(FileRights{60001, 60001});
  EXPECT_FALSE(files_.Serve(by_link));
  EXPECT_FALSE(files_.Serve(call::OpenKernelFile{"kallsyms"}));
}

TEST_F(Requests, AReplaysWorkerGetsItsRecordingAndPrograms) {
  config_.replay = dir_.Write("perf.data", "x");
  live_.files = nullptr;
  EXPECT_TRUE(files_.Serve(call::OpenPath{config_.replay}));
  EXPECT_TRUE(files_.Serve(call::OpenPath{program_}));
  EXPECT_FALSE(files_.Serve(call::OpenPath{secret_}));
  EXPECT_FALSE(files_.Serve(call::OpenPath{dir_.Write("perf.data.other", "x")}));
  EXPECT_FALSE(files_.Serve(call::OpenPath{"/proc/self/environ"}));
  EXPECT_FALSE(files_.Serve(call::OpenAs{getpid(), program_}));
  config_.spec.decode.symfs = dir_ / "symfs";
  std::filesystem::create_directory(config_.spec.decode.symfs);
  EXPECT_FALSE(files_.Serve(call::OpenPath{dir_ / "symfs/../secret"}));
  EXPECT_FALSE(WriteAll(files_.Serve(call::OpenPath{config_.replay, O_RDWR})->get(), AsBytes("y")));
}

TEST_F(Requests, FilesInMemoryCountForAsLongAsTheWorkerHoldsThem) {
  UniqueFd file = files_.Serve(call::NewScratchFile{.in_memory = true}).value();
  ASSERT_TRUE(WriteAll(file.get(), Bytes(1 << 20)));
  void* mapped = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, file.get(), 0);
  file.reset();
  EXPECT_GE(files_.MeasureMemory(), 1 << 20);
  munmap(mapped, 4096);
  EXPECT_EQ(files_.MeasureMemory(), 0);
}

TEST_F(Requests, RotatingFilesStayWithinTheirCapWhateverIsSent) {
  config_.rotation = Rotation{dir_ / "files", 4096, 16384};
  ASSERT_TRUE(files_.OpenFolder());
  for (int i = 0; i < 100; ++i)
    std::ignore = files_.Serve(call::AppendFrame{Bytes(1000), i % 50 == 0});
  EXPECT_FALSE(files_.Serve(call::AppendFrame{Bytes(1000)}));
  std::uint64_t total = 0;
  for (const auto& file : std::filesystem::directory_iterator(dir_ / "files"))
    total += file.file_size();
  EXPECT_THAT(total, testing::AllOf(testing::Gt(4096), testing::Le(16384)));
}

TEST(ProbePlaces, MustLieInTheirFileAndBeOfAKnownKind) {
  EXPECT_TRUE(ArePossible({{ProbeSite::kCall, {{99, 98}}}}, 100));
  EXPECT_FALSE(ArePossible({{ProbeSite::kCall, {{100}}}}, 100));
  EXPECT_FALSE(ArePossible({{ProbeSite::kCall, {{1, 100}}}}, 100));
  EXPECT_FALSE(ArePossible({{static_cast<ProbeSite>(200), {{1}}}}, 100));
}

}  // namespace
}  // namespace auxreel
