#include "decoder/archive/stored_files.h"

#include <elf.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

#include <filesystem>

#include <gmock/gmock.h>

#include "base/file.h"
#include "base/zstd_stream.h"
#include "decoder/archive/code_embedder.h"
#include "decoder/program/embedded_format.h"
#include "decoder/program/kernel_copy.h"
#include "proto/perfdata/replay.h"
#include "proto/perfdata/writer.h"
#include "proto/record/build_id.h"
#include "tests/decoder/program/fixture.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::string_view kOld = "extern \"C\" int old_function() { return 1; }";
constexpr std::string_view kNew = "extern \"C\" int new_function() { return 2; }";
constexpr std::uint64_t kVdso = 0x7ffff7fc0000;
constexpr std::uint64_t kText = 0xffffffff81000000;

Session OfThisHost() {
  utsname host{};
  uname(&host);
  return {.hostname = host.nodename, .os_release = host.release};
}

struct OpenerHolder {
  std::unique_ptr<FileOpener> opener;
};

struct Decoding : OpenerHolder, World {
  explicit Decoding(StoredFilesOptions options = {}, const Session& session = {})
      : OpenerHolder{MakeStoredFiles(std::move(options))}, World(*opener) {
    images.OnSession(session);
  }
};

class Stored : public ::testing::Test {
 protected:
  TempDir folder;
  const std::string path = BuildLibrary(folder, "lib.so", kOld);
  const BuildId id = BuildIdByReadelf(path);
  const std::uint64_t function = kLibrary + AddressByNm(path, "old_function");
};

TEST_F(Stored, AFileOfAnotherBuildIsRefused) {
  BuildLibrary(folder, "lib.so", kNew);
  MmapRecord with_id = MapLibrary(7, path);
  with_id.build_id = id;
  Decoding by_record;
  by_record.At(1, with_id);
  Decoding by_list({}, {.build_ids = {{path, id}}});
  by_list.At(1, MapLibrary(7, path));

  for (Decoding* decoding : {&by_record, &by_list}) {
    EXPECT_EQ(decoding->Code(7, function), "");
    EXPECT_EQ(decoding->Name(7, function), "");
    EXPECT_THAT(decoding->images.TakeNotices(),
                ElementsAre(AllOf(HasSubstr(ToHex(id)), HasSubstr("--symfs"))));
  }
}

TEST_F(Stored, WithoutABuildIdOnlyTheVeryFileThatRanWillDo) {
  struct stat status{};
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  MmapRecord record = MapLibrary(7, path);
  record.device_major = major(status.st_dev);
  record.device_minor = minor(status.st_dev);
  const auto name = [&](ino_t inode, const Session& session, StoredFilesOptions options = {}) {
    record.inode = inode;
    Decoding decoding(std::move(options), session);
    decoding.At(1, record);
    return std::string(decoding.Name(7, function));
  };
  const Session elsewhere{.hostname = "another host"};
  EXPECT_EQ(name(status.st_ino, OfThisHost()), "old_function");
  EXPECT_EQ(name(status.st_ino + 1, OfThisHost()), "");
  EXPECT_EQ(name(status.st_ino, elsewhere), "");
  EXPECT_EQ(name(status.st_ino + 1, elsewhere, {.symfs = "/"}), "old_function");

  const std::string recording = folder.Write("perf.data", "");
  Must("touch -d '1 hour' " + recording);
  EXPECT_EQ(name(status.st_ino, OfThisHost(), {.recording = recording}), "old_function");
  Must("touch -d '1 hour ago' " + recording);
  EXPECT_EQ(name(status.st_ino, OfThisHost(), {.recording = recording}), "");
}

TEST_F(Stored, PerfsBuildIdCacheHasWhatWasReplaced) {
  const std::string cache = folder / "cache";
  ASSERT_EQ(Shell(fmt::format("perf --buildid-dir {} buildid-cache -a {}", cache, path)).status, 0);
  BuildLibrary(folder, "lib.so", kNew);
  Decoding decoding({.build_id_cache = cache}, {.build_ids = {{path, id}}});
  decoding.At(1, MapLibrary(7, path));
  EXPECT_EQ(decoding.Name(7, function), "old_function");
}

TEST_F(Stored, SymfsStandsForTheRootOrHoldsTheFilesFlat) {
  Decoding decoding({.symfs = folder.path()});
  decoding.At(1, MapLibrary(7, "/lib.so"));
  decoding.At(1, MapLibrary(8, "/opt/app/lib.so"));
  EXPECT_EQ(decoding.Name(7, function), "old_function");
  EXPECT_EQ(decoding.Name(8, function), "old_function");
}

TEST_F(Stored, AFifoIsNotOpened) {
  const std::string fifo = folder / "fifo";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  Decoding decoding;
  decoding.At(1, MapLibrary(7, fifo));
  EXPECT_EQ(decoding.Code(7, kLibrary), "");
  EXPECT_THAT(decoding.images.TakeNotices(), ElementsAre(HasSubstr("not a regular file")));
}

TEST_F(Stored, ABareElfFileIsPlacedByItsLoadBias) {
  Decoding decoding;
  ASSERT_TRUE(decoding.images.AddBareFile(path, kLibrary));
  EXPECT_EQ(decoding.Name(0, function), "old_function");
  EXPECT_EQ(decoding.Code(0, function, 0, 2), "\xb8\x01");  // mov $1, %eax
}

TEST(StoredKernel, ThisHostsVdsoServesOnlyItsOwnRecordings) {
  Session other = OfThisHost();
  other.hostname += "-other";
  Decoding here({}, OfThisHost());
  Decoding elsewhere({}, other);
  here.At(1, Map(7, kVdso, 0x2000, "[vdso]"));
  elsewhere.At(1, Map(7, kVdso, 0x2000, "[vdso]"));
  EXPECT_EQ(here.Code(7, kVdso, 1, 4), "\177ELF");
  EXPECT_EQ(elsewhere.Code(7, kVdso), "");
}

TEST(StoredKernel, AKcoreDirectoryGivesCodeAndNames) {
  const TempDir folder;
  folder.Write("kcore_dir/kcore", MakeKcore(kText, "kernel"));
  folder.Write("kcore_dir/kallsyms", "ffffffff81000000 T _text\nffffffff81000002 T schedule\n");
  Decoding decoding({.recording = folder.path()});
  decoding.At(0, Map(-1, kText, 0x1000, "[kernel.kallsyms]_text", kText));
  EXPECT_EQ(decoding.Code(7, kText + 2, 1, 9), "rnel");
  EXPECT_EQ(decoding.Name(7, kText + 2), "schedule");
}

TEST(StoredKernel, ASegmentOfKcoreDoesNotWrapAround) {
  const TempDir folder;
  std::string kcore = MakeKcore(kText + 0x10'0000, "kernel");
  Store(&kcore[sizeof(Elf64_Ehdr) + offsetof(Elf64_Phdr, p_filesz)], UINT64_MAX);
  folder.Write("kcore_dir/kcore", kcore);
  Decoding decoding({.recording = folder.path()});
  decoding.At(0, Map(-1, kText, 0x20'0000, "[kernel.kallsyms]_text", kText));
  EXPECT_EQ(decoding.Code(7, kText, 1, 6), "");
  EXPECT_EQ(decoding.Code(7, kText + 0x10'0000, 1, 6), "kernel");
}

// Records with files that exist only while the capture is made.
class Embedded : public Stored {
 protected:
  Embedded() {
    files.is_live = true;
    files.Write("/gone/lib.so", ReadFile(path).value());
    EventInfo event{.name = "intel_pt//", .instances = {{.id = 1}}};
    event.attr.type = 8;
    event.attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    event.attr.sample_id_all = 1;
    session->events.Add(event);
    session->pt = PtInfo{.pmu_type = 8, .time = TimeConversion{}};
  }

  void Capture(bool with_code, const std::function<void()>& meanwhile = [] {}) {
    const auto writer = PerfDataWriter::Create(capture).value();
    ImageStore images(files);
    CodeEmbedder embedder(images, *writer, with_code);
    Batch batch{.session = session};
    for (const SidebandBody& body : records) {
      AppendSideband(session->events[0].attr, {body, {.time = {1}, .id = 1}}, batch.records);
    }
    ASSERT_TRUE(writer->WriteBatch(batch));
    ASSERT_TRUE(embedder.OnBatch(batch));
    size_after_batch = std::filesystem::file_size(capture);
    meanwhile();
    ASSERT_TRUE(embedder.Finish());
    ASSERT_TRUE(writer->Finish({}));
  }

  std::unique_ptr<Decoding> Decode() {
    const auto replay = ReplaySource::Open(capture).value();
    auto decoding = std::make_unique<Decoding>(
        StoredFilesOptions{.attachments = replay->attachments()}, *replay->session());
    for (const SidebandBody& body : records) decoding->At(1, body);
    return decoding;
  }

  FakeFiles files;
  const std::shared_ptr<Session> session = std::make_shared<Session>();
  std::vector<SidebandBody> records{MapLibrary(7, "/gone/lib.so")};
  const std::string capture = folder / "perf.data";
  std::uint64_t size_after_batch = 0;
};

TEST_F(Embedded, ACaptureCarriesEveryKindOfCodeAndName) {
  constexpr std::uint64_t kBpf = 0xffffffffc0000000;
  files.Write("[vdso]", "the recorded vdso");
  files.Write("/jit-7.dump", JitHeader(0, true));
  files.Write("kcore", MakeKcore(kText, std::string(0x1000, 'k') + std::string(0x1000, 'd')));
  files.Write("kallsyms",
              "ffffffff81000000 T _text\nffffffff81000002 T schedule\n"
              "ffffffff81001000 T _etext\n");
  files.set_kernel_copy(std::make_shared<KernelCopy>(KernelCopy::Make(files)));
  files.bpf_code[kBpf] = "bpf";
  records.insert(
      records.end(),
      {Map(7, kVdso, 0x2000, "[vdso]"), Map(7, 0x1000, 0x1000, "/jit-7.dump"),
       Map(7, 0x5000, 0x1000, "//anon"), Map(-1, kText, 0x2000, "[kernel.kallsyms]_text", kText),
       KsymbolRecord{kBpf, 3, PERF_RECORD_KSYMBOL_TYPE_BPF, false, "bpf_prog_1"}});
  Capture(true, [&] {
    files.Append("/jit-7.dump", JitLoad(2, 0x5000, "jitted", "jit"));
    files.Write("/tmp/perf-7.map", "5100 10 mapped\n");
  });

  const auto decoding = Decode();
  EXPECT_EQ(decoding->Name(7, function), "old_function");
  EXPECT_EQ(decoding->Code(7, function, 9, 2), "\xb8\x01");
  EXPECT_EQ(decoding->Code(7, kVdso, 9, 99), "the recorded vdso");
  EXPECT_EQ(decoding->Code(7, 0x5000, 9, 9), "jit");
  EXPECT_EQ(decoding->Name(7, 0x5100), "mapped");
  EXPECT_EQ(decoding->Code(7, kText), "k");
  EXPECT_EQ(decoding->Name(7, kText + 2), "schedule");
  EXPECT_EQ(decoding->Code(7, kBpf, 9, 9), "bpf");
  EXPECT_EQ(decoding->Code(7, kText + 0x1000), "") << "the kernel's data";
}

TEST_F(Embedded, AModuleGivesItsCodeAndNoneOfItsDataAlsoIfItIsLoadedLate) {
  constexpr std::uint64_t kModule = 0xffffffffc0000000;
  constexpr std::size_t kPage = 0x1000;
  // A function that runs on into a second page; data without a symbol; data; another module.
  std::string memory = std::string(kPage + 8, 'm') + std::string(kPage - 8, '\0');
  memory += std::string(2 * kPage, 'd') + "late" + std::string(kPage - 4, '\0');
  files.Write("kcore", MakeKcore(kModule, memory + std::string(kPage, 'd')));
  files.Write("modules", "early 16384 0 - Live 0xffffffffc0000000\n");
  files.Write("kallsyms",
              "ffffffff81000000 T _text\nffffffffc0000000 t crypt\t[early]\n"
              "ffffffffc0003010 d secret\t[early]\n");
  files.set_kernel_copy(std::make_shared<KernelCopy>(KernelCopy::Make(files)));
  records = {Map(-1, kText, kPage, "[kernel.kallsyms]_text", kText),
             Map(-1, kModule, 4 * kPage, "[early]")};
  Capture(true, [&] {
    files.Append("modules", "late 8192 0 - Live 0xffffffffc0004000\n");
    files.Append("kallsyms", "ffffffffc0004000 t probe\t[late]\n");
  });

  const auto decoding = Decode();
  EXPECT_EQ(decoding->Code(7, kModule + kPage + 7), "m");
  EXPECT_EQ(decoding->Name(7, kModule), "crypt");
  EXPECT_EQ(decoding->Code(7, kModule + 4 * kPage, 9, 4), "late");
  EXPECT_EQ(decoding->Name(7, kModule + 4 * kPage), "probe");
  for (const std::size_t page : {2, 3, 5}) EXPECT_EQ(decoding->Code(7, kModule + page * kPage), "");
}

TEST_F(Embedded, TheKernelsCodeIsThatOfTheMomentBeforeTheTrace) {
  const auto patch = [&](char byte) {
    files.Write("kcore", MakeKcore(kText, std::string(0x1000, byte)));
  };
  patch('a');
  files.Write("kallsyms", "ffffffff81000000 T _text\nffffffff81001000 T _etext\n");
  const auto copy = std::make_shared<KernelCopy>(KernelCopy::Make(files));
  patch('b');
  copy->Refresh(files);
  patch('c');
  files.set_kernel_copy(copy);
  records = {Map(-1, kText, 0x1000, "[kernel.kallsyms]_text", kText)};
  Capture(true);
  EXPECT_EQ(Decode()->Code(7, kText), "b");

  World live(files);
  live.At(1, records[0]);
  EXPECT_EQ(live.Code(7, kText), "b");
}

TEST_F(Embedded, AFileThatProcAndTheKernelBothDescribeIsCarriedOnce) {
  MmapRecord by_inode = MapLibrary(7, "/gone/lib.so");
  MmapRecord by_id = MapLibrary(8, "/gone/lib.so");
  by_inode.inode = 1;
  by_id.build_id = id;
  const auto frames = [&] { return CountOf(ReadFile(capture).value(), "\x28\xb5\x2f\xfd"); };
  records = {by_inode};
  Capture(true);
  const std::size_t once = frames();
  std::filesystem::remove(capture);
  records = {by_id, by_inode};
  Capture(true);
  EXPECT_EQ(frames(), once);
  EXPECT_EQ(Decode()->Name(7, function), "old_function");
  EXPECT_EQ(Decode()->Name(8, function), "old_function");
}

TEST_F(Embedded, AJitDumpOnTheMonotonicClockIsDatedByReadingsOfBothClocks) {
  // The records are on the TSC, and the process had mapped its jitdump before we came.
  constexpr std::uint64_t kSecond = 1'000'000'000;
  session->pt->time->zero = 1'000'000 * kSecond;
  const std::uint64_t now = session->pt->time->ToPerfTime({__builtin_ia32_rdtsc()}).ns;
  const std::uint64_t monotonic = MonotonicNow().ns;
  files.Write("/jit-7.dump", JitHeader(1, false) + JitLoad(2, 0x5000, "first", "a") +
                                 JitLoad(monotonic + 10'000 * kSecond, 0x5000, "second", "b"));
  records = {Map(7, 0x1000, 0x1000, "/jit-7.dump"), Map(7, 0x5000, 0x1000, "//anon")};
  Capture(true);

  const auto replay = ReplaySource::Open(capture).value();
  Decoding stored({.attachments = replay->attachments()}, *replay->session());
  World live(files);
  live.images.OnSession(*session);
  for (World* world : {static_cast<World*>(&stored), &live}) {
    for (const SidebandBody& body : records) world->At(0, body);
    EXPECT_EQ(world->Name(7, 0x5000, now), "first");
    EXPECT_EQ(world->Name(7, 0x5000, now + 20'000 * kSecond), "second");
  }
}

TEST_F(Embedded, TwoFilesAtOnePathStayApart) {
  MmapRecord first = MapLibrary(7, "/gone/lib.so");
  MmapRecord second = MapLibrary(8, "/gone/lib.so");
  first.inode = 1;
  second.inode = 2;
  const auto writer = PerfDataWriter::Create(capture).value();
  ImageStore images(files);
  CodeEmbedder embedder(images, *writer, true);
  records = {first, second};
  for (const SidebandBody& body : records) {
    Batch batch{.session = session};
    AppendSideband(session->events[0].attr, {body, {.id = 1}}, batch.records);
    ASSERT_TRUE(writer->WriteBatch(batch) && embedder.OnBatch(batch));
    files.Remove("/gone/lib.so");
    files.Write("/gone/lib.so", ReadFile(BuildLibrary(folder, "new.so", kNew)).value());
  }
  ASSERT_TRUE(embedder.Finish() && writer->Finish({}));

  const auto decoding = Decode();
  EXPECT_EQ(decoding->Name(7, function), "old_function");
  EXPECT_EQ(decoding->Name(8, function), "new_function");
}

TEST_F(Embedded, NothingIsCopiedWhileTraceWaitsAndAFileThatChangesMeanwhileIsToldOf) {
  const auto writer = PerfDataWriter::Create(capture).value();
  ImageStore images(files);
  CodeEmbedder embedder(images, *writer, true);
  Batch batch{.session = session};
  AppendSideband(session->events[0].attr, {records[0], {.id = 1}}, batch.records);
  ASSERT_TRUE(writer->WriteBatch(batch) && embedder.OnBatch(batch, /*backlog=*/32 << 20));
  files.Append("/gone/lib.so", "more");
  ASSERT_TRUE(embedder.Finish() && writer->Finish({}));
  EXPECT_THAT(embedder.TakeNotices(), ElementsAre(HasSubstr("/gone/lib.so: it changed")));
  EXPECT_EQ(Decode()->Code(7, function), "");
}

TEST_F(Embedded, ACaptureThatIsCutHasAWholeFileOrNone) {
  Capture(true);
  std::filesystem::resize_file(capture, size_after_batch);
  EXPECT_EQ(Decode()->Name(7, function), "old_function");
  std::filesystem::resize_file(capture, size_after_batch - 8);
  EXPECT_EQ(Decode()->Code(7, function), "");
}

TEST_F(Embedded, ADamagedCopyIsRefused) {
  Capture(true);
  std::string bytes = ReadFile(capture).value();
  bytes[bytes.find("\x28\xb5\x2f\xfd") + 20] ^= 1;  // In the first zstd frame.
  folder.Write("perf.data", bytes);
  const auto decoding = Decode();
  EXPECT_EQ(decoding->Code(7, function), "");
  EXPECT_THAT(decoding->images.TakeNotices(), ElementsAre(HasSubstr("damaged")));
}

TEST_F(Embedded, CodeThatWouldFillTheMemoryIsNotUnpacked) {
  Bytes frame;
  ZstdCompressor(1).Compress(Bytes(embedded::kMaxPieceSize), ZstdCompressor::Then::kEnd, frame);
  const auto writer = PerfDataWriter::Create(capture).value();
  ASSERT_TRUE(writer->SetSession(*session));
  const auto add = [&](const embedded::Item& item, ByteSpan rest = {}) {
    Bytes payload = embedded::WriteItem(item);
    Append(payload, rest);
    ASSERT_TRUE(writer->WriteAttachment(OwnKind::kCode, payload));
  };
  // Each file is small enough by itself.
  for (std::uint32_t file = 0; file < 257; ++file) {
    add({file, embedded::EmbeddedHeader{.inode = file, .path = "/gone/lib.so"}});
    add({file, embedded::Piece{0, embedded::kMaxPieceSize}}, frame);
    add({file, embedded::Seal{embedded::kMaxPieceSize}});
  }
  ASSERT_TRUE(writer->Finish({}));

  const auto decoding = Decode();
  EXPECT_EQ(decoding->Code(7, function), "");
  EXPECT_THAT(decoding->images.TakeNotices(), ElementsAre(HasSubstr("1000 times its size")));
}

TEST_F(Embedded, WithoutCodeTheBuildIdsAreStillListed) {
  Capture(false);
  EXPECT_EQ(Decode()->Code(7, function), "");
  EXPECT_EQ(Shell("perf buildid-list -i " + capture).out, ToHex(id) + " /gone/lib.so\n");
}

}  // namespace
}  // namespace auxreel::test
