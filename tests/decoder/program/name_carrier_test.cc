// What a NameCarrier gives must let a reader with no files name every address as the writer did.
#include "decoder/archive/name_carrier.h"

#include <gmock/gmock.h>

#include "base/file.h"
#include "decoder/archive/stored_files.h"
#include "proto/perfdata/attachment.h"
#include "tests/decoder/program/fixture.h"

namespace auxreel::test {
namespace {

constexpr std::uint64_t kText = 0xffffffff81000000;

class CarriedNamesTest : public ::testing::Test {
 protected:
  CarriedNamesTest() { files.is_live = true; }

  // Returns the path of the copy that is on disk.
  std::string Install(std::string_view source, std::string_view flags = "") {
    std::string path = BuildLibrary(folder, "lib.so", source, flags);
    files.Write("/gone/lib.so", ReadFile(path).value());
    return path;
  }

  void Map(std::uint64_t time, const SidebandBody& body) {
    writer.At(time, body);
    reader.At(time, body);
  }

  void Mention(std::int32_t pid, std::uint64_t address, std::uint64_t time = 5) {
    Sample sample{{.pid = pid, .time = {time}}};
    sample.ip = address;
    carrier.Note(sample);
  }

  // Returns how many bytes that took.
  std::size_t Deliver() {
    std::size_t bytes = 0;
    EXPECT_TRUE(carrier.Drain([&](OwnKind kind, ByteSpan payload) {
      Bytes records;
      AppendOwnRecords(kind, payload, records);
      stored->OnAttachment({kind, payload.size(), TraceBytes(std::move(records))});
      bytes += payload.size();
      return Result<>();
    }));
    return bytes;
  }

  TempDir folder;
  FakeFiles files;
  World writer{files};
  NameCarrier carrier{writer.tasks, writer.symbols};
  std::unique_ptr<FileOpener> stored = MakeStoredFiles({.symfs = "/nonexistent"});
  World reader{*stored};
};

TEST_F(CarriedNamesTest, OnlyWhatIsMentionedIsGivenAndOnlyOnce) {
  const std::string path = Install(R"(extern "C" { int used() { return 1; } int idle() { return 2; }
                                      int twin() __attribute__((alias("used"))); })");
  const std::uint64_t used = kLibrary + AddressByNm(path, "used");
  Map(1, MapLibrary(7, "/gone/lib.so"));
  Mention(7, used + 1);
  EXPECT_GT(Deliver(), 0);
  Mention(7, used + 2);
  EXPECT_EQ(Deliver(), 0);

  const Symbol symbol = reader.symbols.Resolve(7, used + 2);
  EXPECT_EQ(symbol.start, used);
  EXPECT_TRUE(IsNamed(*symbol.function, "used") && IsNamed(*symbol.function, "twin"));
  EXPECT_EQ(reader.Name(7, kLibrary + AddressByNm(path, "idle")), "");
  EXPECT_THAT(reader.images.TakeNotices(), testing::IsEmpty());

  carrier.Forget();
  Mention(7, used + 2);
  EXPECT_GT(Deliver(), 0);
}

TEST_F(CarriedNamesTest, AFunctionInsideAnotherKeepsItsNameInEitherOrder) {
  const std::string path = Install(R"(asm(".text; .globl outer, inner; outer: nop; inner: nop;"
      ".type inner, @function; .size inner, 1; nop; .type outer, @function; .size outer, 3");)");
  const std::uint64_t outer = kLibrary + AddressByNm(path, "outer");
  Map(1, MapLibrary(7, "/gone/lib.so"));
  for (const std::uint64_t offset : {1, 2, 1, 0}) Mention(7, outer + offset);
  Deliver();
  EXPECT_EQ(reader.Name(7, outer), "outer");
  EXPECT_EQ(reader.Name(7, outer + 1), "inner");
  EXPECT_EQ(reader.Name(7, outer + 2), "outer");
}

TEST_F(CarriedNamesTest, BranchesInAFunctionDoNotSettleOneInsideIt) {
  const std::string path = Install(R"(asm(".text; .globl outer, inner; outer: nop; inner: nop;"
      ".type inner, @function; .size inner, 1; nop; .type outer, @function; .size outer, 3");)");
  const std::uint64_t outer = kLibrary + AddressByNm(path, "outer");
  Map(1, MapLibrary(7, "/gone/lib.so"));
  const std::array branches{Branch{outer, outer + 2}, Branch{outer + 2, outer + 1}};
  carrier.Note(7, branches);
  Deliver();
  EXPECT_EQ(reader.Name(7, outer), "outer");
  EXPECT_EQ(reader.Name(7, outer + 1), "inner");
}

TEST_F(CarriedNamesTest, AFileWithoutABuildIdThatIsWrittenOverHasTheNamesOfEachTime) {
  const std::string flags = "-Wl,--build-id=none";
  const std::uint64_t address =
      kLibrary + AddressByNm(Install("extern \"C\" int old_one() { return 1; }", flags), "old_one");
  MmapRecord record = MapLibrary(7, "/gone/lib.so");
  record.inode = 1;
  Map(1, record);
  Mention(7, address, 2);
  Install("extern \"C\" int a_new_one_with_a_longer_name() { return 2; }", flags);
  record.pid = record.tid = 8;
  Map(3, record);
  Mention(8, address, 4);
  Deliver();
  EXPECT_EQ(reader.Name(7, address, 2), "old_one");
  EXPECT_EQ(reader.Name(8, address, 4), "a_new_one_with_a_longer_name");
}

TEST_F(CarriedNamesTest, JitCodeHasTheNameOfItsTime) {
  writer.images.OnSession({.pt = PtInfo{.time = TimeConversion{}}});
  files.Write("/jit-7.dump", JitHeader(0, true) + JitLoad(10, 0x5010, "first", "ab") +
                                 JitLoad(20, 0x5000, "second", std::string(64, 'x')) +
                                 JitLoad(30, 0x5010, "first", "ab"));
  Map(1, test::Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  Map(1, test::Map(7, 0x5000, 0x1000, "//anon"));
  for (const std::uint64_t time : {5, 15, 25, 35}) Mention(7, 0x5010, time);
  Deliver();
  EXPECT_EQ(reader.Name(7, 0x5010, 5), "");
  EXPECT_EQ(reader.Name(7, 0x5010, 15), "first");
  EXPECT_EQ(reader.Name(7, 0x5010, 25), "second");
  EXPECT_EQ(reader.Name(7, 0x5010, 35), "first");
  EXPECT_EQ(reader.symbols.Resolve(7, 0x5010).function->dso, "/jit-7.dump");
}

TEST_F(CarriedNamesTest, ABranchThatRecursInJitCodeHasTheNameOfEachTime) {
  writer.images.OnSession({.pt = PtInfo{.time = TimeConversion{}}});
  files.Write("/jit-7.dump", JitHeader(0, true) + JitLoad(10, 0x5010, "first", "ab") +
                                 JitLoad(20, 0x5010, "second", "cd"));
  Map(1, test::Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  Map(1, test::Map(7, 0x5000, 0x1000, "//anon"));
  for (const std::uint64_t time : {15, 15, 15, 25}) {
    carrier.Note(7, std::array{Branch{.from = 0x5011, .to = 0x5010, .time = {time}}});
  }
  Deliver();
  EXPECT_EQ(reader.Name(7, 0x5010, 15), "first");
  EXPECT_EQ(reader.Name(7, 0x5010, 25), "second");
}

TEST_F(CarriedNamesTest, AReturnAddressAtAFunctionsStartIsReadAsTheWriterReadIt) {
  const std::string path = Install(R"(asm(".text; .globl dies, next, restorer;"
      "dies: nop; nop; call 1f; next: 1: .fill 8, 1, 0x90; restorer: ret");)");
  const std::array<std::uint64_t, 3> chain{kLibrary, kLibrary + AddressByNm(path, "next"),
                                           kLibrary + AddressByNm(path, "restorer")};
  Map(1, MapLibrary(7, "/gone/lib.so"));
  Sample sample{{.pid = 7, .time = {5}}};
  sample.callchain = chain;
  carrier.Note(sample);
  Deliver();
  EXPECT_EQ(reader.Name(7, reader.symbols.CallSiteOf(7, chain[1])), "dies");
  EXPECT_EQ(reader.Name(7, reader.symbols.CallSiteOf(7, chain[2])), "restorer");
}

TEST_F(CarriedNamesTest, TheKernelsFunctionsAreCarriedWithoutTheRestOfKallsyms) {
  files.Write("kallsyms",
              "ffffffff81000000 T _text\nffffffff81000010 T schedule\nffffffff81000020 T idle\n");
  Map(0, test::Map(-1, kText, 0x1000, "[kernel.kallsyms]_text", kText));
  const std::array branches{Branch{.to = kText + 0x11, .time = {5}}};
  carrier.Note(7, branches);
  Deliver();
  EXPECT_EQ(reader.Name(7, kText + 0x1f), "schedule");
  EXPECT_EQ(reader.Name(7, kText + 0x20), "");
}

}  // namespace
}  // namespace auxreel::test
