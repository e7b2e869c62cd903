#include <random>

#include <gmock/gmock.h>

#include "proto/event/session.h"
#include "tests/decoder/program/fixture.h"

namespace auxreel::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::uint64_t kSecond = 1'000'000'000;
constexpr std::uint64_t kText = 0xffffffff81000000;
constexpr std::uint64_t kModule = 0xffffffffc0000000;

class Tasks : public ::testing::Test, public FakeFilesHolder, public World {
 protected:
  Tasks() : World(files) {
    files.Write("/a", std::string(0x10000, 'a'));
    files.Write("/b", std::string(0x10000, 'b'));
  }

  [[nodiscard]] CodeVersion Version(std::int32_t pid, std::uint64_t time) const {
    return tasks.VersionOf(pid, {time});
  }

  void MapKernel(std::uint64_t text = kText) {
    files.Write("kcore", MakeKcore(kText, std::string(0x2000, 'k')));
    files.Write("kallsyms",
                "ffffffff81000000 T _text\nffffffff81000100 T __switch_to\n"
                "ffffffff81000200 t later\nffffffffc0000010 t probe\t[driver]\n");
    At(0, Map(-1, text, 0x2000, "[kernel.kallsyms]_text", text));
  }

  void UseTsc() {
    Session session;
    session.pt = PtInfo{.time = TimeConversion{.zero = 1000}};
    images.OnSession(session);
  }
};

TEST_F(Tasks, ALibraryAtTheAddressOfAClosedOneIsToldApartByTime) {
  At(10, Map(7, 0x1000, 0x3000, "/a"));
  At(20, Map(7, 0x2000, 0x1000, "/b"));

  EXPECT_EQ(Code(7, 0x2000, 9), "");
  EXPECT_EQ(Code(7, 0x2000, 19), "a");
  EXPECT_EQ(Code(7, 0x2000, 20), "b");
  EXPECT_EQ(tasks.MappingAt(7, 0x3000, {20}).value().OffsetOf(0x3000), 0x2000);
  EXPECT_EQ(Version(7, 10).until.ns, 20);
  EXPECT_NE(Version(7, 19).id, Version(7, 20).id);
}

TEST_F(Tasks, AddingOrRepeatingAMappingKeepsTheVersion) {
  MmapRecord from_proc = Map(7, 0x1000, 0x3000, "/a");
  from_proc.inode = 5;
  MmapRecord from_kernel = from_proc;
  from_kernel.inode_generation = 99;
  At(10, from_proc);
  At(20, Map(7, 0x8000, 0x1000, "/b"));
  At(30, Map(7, 0x8000, 0x2000, "/b"));
  At(40, from_kernel);
  At(50, Map(7, 0x20000, 0x1000, "//anon", 0x20000));
  At(60, Map(7, 0x20000, 0x2000, "//anon"));

  EXPECT_EQ(Version(7, 10).until, kEndOfTime);
}

TEST_F(Tasks, AnInstructionMayCrossPagesAndMappings) {
  At(1, Map(7, 0x10000, 0x8000, "/a"));
  At(1, Map(7, 0x18000, 0x1000, "/b"));

  EXPECT_EQ(Code(7, 0x13fff, 1, 15), std::string(15, 'a'));
  EXPECT_EQ(Code(7, 0x17ffe, 1, 15), "aa" + std::string(13, 'b'));
  EXPECT_EQ(Code(7, 0x18ffe, 1, 15), "bb");
}

TEST_F(Tasks, ForkInheritsAndExecStartsAfresh) {
  At(1, CommRecord{7, 7, "sh"});
  At(2, Map(7, 0x1000, 0x1000, "/a"));
  At(10, Fork(7, 8));
  At(15, Map(7, 0x5000, 0x1000, "/b"));
  At(20, CommRecord{8, 8, "ls", true});
  At(21, Map(8, 0x9000, 0x1000, "/b"));

  EXPECT_EQ(tasks.CommOf(8, {19}), "sh");
  EXPECT_EQ(tasks.CommOf(8, {20}), "ls");
  EXPECT_EQ(Code(8, 0x1000, 19), "a");
  EXPECT_EQ(Code(8, 0x5000, 19), "");
  EXPECT_EQ(Code(8, 0x1000, 21), "");
  EXPECT_EQ(Code(7, 0x9000), "");
  EXPECT_EQ(tasks.MappingAt(8, 0x9000).value().image, tasks.MappingAt(7, 0x5000).value().image);
  EXPECT_NE(Version(8, 10).id, Version(7, 10).id);
  EXPECT_EQ(Version(8, 10).until.ns, 20);
}

TEST_F(Tasks, APidThatIsUsedAgainIsAnotherProcess) {
  At(1, Map(6, 0x1000, 0x1000, "/b"));
  At(1, Map(7, 0x1000, 0x1000, "/a"));
  At(10, Exit(7, 7));
  At(20, Fork(6, 7));

  EXPECT_EQ(Code(7, 0x1000, 15), "a");
  tasks.Forget({60 * kSecond});
  EXPECT_EQ(Code(7, 0x1000), "b");
}

TEST_F(Tasks, AProcessOutlivesItsLastThreadByALittle) {
  At(1, CommRecord{7, 7, "api"});
  At(1, Map(7, 0x1000, 0x1000, "/a"));
  At(2, ForkRecord{{7, 7, 8, 7}});
  At(10, Exit(7, 7));
  tasks.Forget({60 * kSecond});
  EXPECT_EQ(Code(7, 0x1000), "a");

  At(60 * kSecond, Exit(7, 8));
  tasks.Forget({61 * kSecond});
  EXPECT_EQ(tasks.CommOf(8), "api");
  EXPECT_EQ(tasks.PidOf(8), 7);
  EXPECT_EQ(Code(7, 0x1000), "a");

  const std::size_t empty = TaskTable(images).CountEntries();
  tasks.Forget({120 * kSecond});
  EXPECT_EQ(tasks.PidOf(8), std::nullopt);
  EXPECT_EQ(tasks.CountEntries(), empty);
}

TEST_F(Tasks, ExecFromASecondThreadTakesOverTheFirst) {
  At(1, CommRecord{7, 7, "api"});
  At(2, ForkRecord{{7, 7, 8, 7}});
  At(10, Exit(7, 7));
  At(11, CommRecord{7, 7, "next", true});
  tasks.Forget({60 * kSecond});

  EXPECT_EQ(tasks.CommOf(7), "next");
  EXPECT_EQ(tasks.PidOf(8), std::nullopt);
}

TEST_F(Tasks, ShortLivedProcessesLeaveNothingBehind) {
  for (const std::uint64_t step : {1000, 0}) {  // With times and without.
    World world(files);
    std::array<std::size_t, 2> entries{};
    for (std::int32_t pid = 100; pid < 20'100; ++pid) {
      const std::uint64_t now = step * static_cast<std::uint64_t>(pid);
      const std::string path = fmt::format("/bin/{}", pid);
      world.At(now, Fork(1, pid));
      world.At(now, CommRecord{pid, pid, "true", true});
      world.At(now, Map(pid, 0x1000, 0x1000, path));
      world.At(now, Exit(pid, pid));
      world.tasks.Forget({now});
      if (pid % 10'000 == 99) entries[pid > 20'000] = world.tasks.CountEntries();
    }
    EXPECT_EQ(entries[0], entries[1]);
    EXPECT_LT(world.images.usage().images, 8000);
  }
}

TEST_F(Tasks, TheDeadChildrenOfAProcessWithManyMapsAreNotAllKept) {
  for (std::uint64_t i = 0; i < 10'000; ++i) At(1, Map(7, i * 0x2000, 0x1000, "/a"));
  for (std::int32_t pid = 100; pid < 200; ++pid) {
    At(2, Fork(7, pid));
    At(2, Exit(pid, pid));
    tasks.Forget({2});
  }
  EXPECT_EQ(Code(199, 0), "a");
  EXPECT_LT(tasks.CountEntries(), 300'000);
}

TEST_F(Tasks, ReusedAndGrowingRangesStaySmall) {
  for (std::uint64_t i = 1; i <= 20'000; ++i) {
    At(i, Map(7, 0x1000 + i % 7 * 0x1000, 0x3000, i % 2 == 0 ? "/a" : "/b"));
    At(i, Map(7, 0x100000, i * 0x1000, "//anon"));
  }
  tasks.Forget({20'000});
  EXPECT_LT(tasks.CountEntries(), 20);
}

TEST_F(Tasks, AnswersAsAListOfAllRecordsWould) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::vector<MmapRecord> records(1);  // By time.
  std::uint64_t forgotten = 1;
  for (std::uint64_t now = 1; now < 1500; ++now) {
    const std::uint64_t start = random() % 40 << 12;
    records.push_back(Map(7, start, (1 + random() % 6) << 12, random() % 2 == 0 ? "/a" : "/b",
                          random() % 2 == 0 ? start : 0));
    At(now, records.back());
    if (random() % 30 == 0) tasks.Forget({forgotten += random() % (now - forgotten + 1)});

    for (int question = 0; question < 10; ++question) {
      const std::uint64_t address = random() % (48 << 12);
      const std::uint64_t time = forgotten + random() % (now - forgotten + 1);
      std::uint64_t latest = time;
      while (latest > 0 && address - records[latest].start >= records[latest].size) --latest;
      const auto mapping = tasks.MappingAt(7, address, {time});
      ASSERT_EQ(mapping.has_value(), latest > 0);
      if (!mapping) continue;
      const MmapRecord& record = records[latest];
      ASSERT_EQ(mapping->image->name(), record.path);
      ASSERT_EQ(mapping->OffsetOf(address), address - record.start + record.file_offset);
    }
  }
}

TEST_F(Tasks, AGuestsRecordsAreNotTheHosts) {
  At(1, Map(7, 0x1000, 0x1000, "/a"));
  tasks.Apply({Map(7, 0x1000, 0x1000, "/b"), {.time = {2}}, PERF_RECORD_MISC_GUEST_USER});
  EXPECT_EQ(Code(7, 0x1000), "a");

  Sample sample{{.pid = 7}, PERF_RECORD_MISC_GUEST_USER};
  EXPECT_EQ(symbols.Resolve(sample, 0x1000).function->dso, "");
}

TEST_F(Tasks, ThePreambleRebuildsAMoment) {
  MapKernel();
  At(1, CommRecord{7, 7, "api"});
  At(2, Map(7, 0x1000, 0x3000, "/a"));
  At(3, Map(7, 0x2000, 0x1000, "/b"));
  At(4, CommRecord{7, 5, "worker"});
  At(5, Fork(7, 9));
  At(6, Exit(9, 9));
  At(7, TextPokeRecord{kText, AsBytes("k"), AsBytes("p")});
  At(8, KsymbolRecord{kModule, 16, PERF_RECORD_KSYMBOL_TYPE_BPF, false, "bpf_prog_x"});
  At(20, CommRecord{7, 7, "next", true});

  World late(files);
  for (const Sideband& record : tasks.Preamble({10})) late.tasks.Apply(record);
  EXPECT_EQ(late.tasks.CommOf(7), "api");
  EXPECT_EQ(late.tasks.PidOf(5), 7);
  EXPECT_EQ(late.tasks.PidOf(9), std::nullopt);
  EXPECT_EQ(late.Code(7, 0x2000), "b");
  EXPECT_EQ(late.tasks.MappingAt(7, 0x3000).value().OffsetOf(0x3000), 0x2000);
  EXPECT_EQ(late.Code(7, kText, 0, 2), "pk");
  EXPECT_EQ(late.Name(7, kModule), "bpf_prog_x");
}

TEST_F(Tasks, BareCodeIsSeenByEveryProcess) {
  ASSERT_TRUE(images.AddBareFile(TempDir().Write("code", "xyz"), 0x400));
  EXPECT_EQ(Code(0, 0x401, 0, 9), "yz");
  EXPECT_EQ(Code(55, 0x403), "");
  EXPECT_NE(Version(55, 0).id, 0);
}

TEST_F(Tasks, GeneratedCodeChangesTheVersionOnlyWhereItReplacesOtherCode) {
  const auto poke = [&](std::uint64_t time, std::uint64_t address, std::string_view code) {
    tasks.Apply({TextPokeRecord{address, {}, AsBytes(code)}, {.pid = 7, .time = {time}}});
  };
  At(1, Map(7, 0x1000, 0x1000, "/a"));
  At(1, Map(7, 0x8000, 0x1000, "//anon"));
  poke(10, 0x80fe, "one");
  poke(11, 0x8100, "e+two");
  EXPECT_EQ(Code(7, 0x80fe, 11, 15), "one+two");
  EXPECT_EQ(Version(7, 1).until, kEndOfTime);

  At(15, ForkRecord{{8, 7, 8, 7}});
  poke(20, 0x8102, "six");
  poke(30, 0x1002, "PP");
  EXPECT_EQ(Code(7, 0x8102, 19, 3), "two");
  EXPECT_EQ(Code(7, 0x8102, 20, 3), "six");
  EXPECT_EQ(Code(8, 0x8102, 20, 3), "two");
  EXPECT_EQ(Code(7, 0x1000, 29, 6), "aaaaaa");
  EXPECT_EQ(Code(7, 0x1000, 30, 6), "aaPPaa");
  EXPECT_EQ(Version(7, 1).until.ns, 20);
  EXPECT_EQ(Version(7, 20).until.ns, 30);

  tasks.Forget({40});
  World late(files);
  for (const Sideband& record : tasks.Preamble()) late.tasks.Apply(record);
  EXPECT_EQ(late.Code(7, 0x80fe, 40, 15), "one+six");
  EXPECT_EQ(late.Code(7, 0x1000, 40, 6), "aaPPaa");
}

TEST_F(Tasks, APokeTakesEffectAtItsTimeWheneverKcoreWasCopied) {
  MapKernel();
  At(10, TextPokeRecord{kText + 0x11, AsBytes("kk"), AsBytes("JJ")});
  At(10, TextPokeRecord{kText + 0xfff, AsBytes("oo"), AsBytes("kk")});

  EXPECT_EQ(Code(7, kText + 0x10, 10, 4), "kJJk");
  EXPECT_EQ(Code(7, kText + 0x10, 9, 4), "kkkk");
  EXPECT_EQ(Code(7, kText + 0xffe, 9, 4), "kook");
  EXPECT_EQ(Code(7, kText + 0x1000, 10), "k");
  EXPECT_EQ(Version(-1, 9).until.ns, 10);

  for (std::uint64_t now = 11; now < 100; ++now) {
    At(now, TextPokeRecord{kText + 0x11, AsBytes("JJ"), AsBytes("NN")});
  }
  tasks.Forget({100});
  EXPECT_EQ(Code(7, kText + 0x10, 100, 4), "kNNk");
  EXPECT_LT(tasks.CountEntries(), 10);
}

TEST_F(Tasks, ATrampolineHasTheBytesThatArePokedIntoIt) {
  At(10, KsymbolRecord{kModule, 0x1000, PERF_RECORD_KSYMBOL_TYPE_OOL, false, "ftrace_trampoline"});
  At(11, TextPokeRecord{kModule, {}, AsBytes("nop")});
  At(20, TextPokeRecord{kModule, AsBytes("n"), AsBytes("j")});
  EXPECT_EQ(Name(7, kModule + 1), "ftrace_trampoline");
  At(30, KsymbolRecord{kModule, 0x1000, PERF_RECORD_KSYMBOL_TYPE_OOL, true, "ftrace_trampoline"});

  EXPECT_EQ(Code(7, kModule, 20, 9), "jop");
  EXPECT_EQ(Code(7, kModule, 19, 9), "nop");
  EXPECT_EQ(Code(7, kModule, 10), "");
  EXPECT_EQ(Code(7, kModule, 30), "");
  EXPECT_EQ(Name(7, kModule + 1), "");
}

TEST_F(Tasks, ALiveBpfProgramIsReadBeforeItIsUnloaded) {
  files.is_live = true;
  UseTsc();
  files.bpf_code[kModule] = "bpf";
  At(10, KsymbolRecord{kModule, 3, PERF_RECORD_KSYMBOL_TYPE_BPF, false, "bpf_prog_1"});
  files.bpf_code.clear();
  EXPECT_EQ(Code(7, kModule + 1, 10, 9), "pf");
}

TEST_F(Tasks, TheKernelAndItsModulesHaveNames) {
  MapKernel();
  At(0, Map(-1, kModule, 0x1000, "/lib/modules/driver.ko"));
  EXPECT_EQ(tasks.KernelSymbolAddress("__switch_to"), kText + 0x100);
  EXPECT_EQ(Name(7, kText + 0x1ff), "__switch_to");
  EXPECT_EQ(symbols.Resolve(7, kText).function->dso, "[kernel.kallsyms]");
  EXPECT_EQ(Name(7, kModule + 0x20), "probe");
  EXPECT_EQ(symbols.Resolve(7, kModule + 0x20).function->dso, "/lib/modules/driver.ko");
}

TEST_F(Tasks, AnotherBootsKernelGivesNamesButNoCode) {
  MapKernel(kText + 0x1000);
  EXPECT_EQ(Name(7, kText + 0x1100), "__switch_to");
  EXPECT_EQ(Code(7, kText + 0x1100), "");
  EXPECT_THAT(images.TakeNotices(), ElementsAre(HasSubstr("another boot")));
}

TEST_F(Tasks, RewrittenJitCodeHasTheBytesAndNameOfItsTime) {
  UseTsc();
  files.Write("/jit-7.dump", JitHeader(0, true) + JitLoad(10, 0x5000, "first", "1111") +
                                 JitLoad(15, 0x5100, "other", "oooo", 3) +
                                 JitLoad(20, 0x5000, "second", "2222") + JitMove(30, 0x5200, 3));
  At(1001, Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  At(1002, Map(7, 0x5000, 0x1000, "//anon"));

  EXPECT_EQ(Code(7, 0x5001, 1020, 9), "222");
  EXPECT_EQ(Code(7, 0x5001, 1019, 9), "111");
  EXPECT_EQ(Code(7, 0x5001, 1009), "");
  EXPECT_EQ(Code(7, 0x5200, 1030), "o");
  EXPECT_EQ(Name(7, 0x5001, 1019), "first");
  EXPECT_EQ(Name(7, 0x5001, 1020), "second");
  EXPECT_EQ(Version(7, 1010).until.ns, 1020);
  EXPECT_NE(Version(7, 1019).id, Version(7, 1020).id);
}

TEST_F(Tasks, AJitNameLastsOnlyWhereNoOtherFunctionCanCome) {
  UseTsc();
  files.Write("/jit-7.dump", JitHeader(0, true) + JitLoad(10, 0x5000, "old", "1111") +
                                 JitLoad(20, 0x5002, "new", "22"));
  At(1001, Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  At(1002, Map(7, 0x5000, 0x1000, "//anon"));

  files.is_live = true;
  EXPECT_FALSE(symbols.Lasts(7, 0x5001, {1015}));
  files.is_live = false;
  EXPECT_FALSE(symbols.Lasts(7, 0x5001, {1005})) << "it is yet to come";
  EXPECT_TRUE(symbols.Lasts(7, 0x5001, {1015}));
  EXPECT_FALSE(symbols.Lasts(7, 0x5002, {1015}));
  EXPECT_TRUE(symbols.Lasts(7, 0x5004, {1015})) << "it never has one";
}

TEST_F(Tasks, JitCodeEndsWhereALaterFunctionLiesOverIt) {
  UseTsc();
  files.Write("/jit-7.dump", JitHeader(0, true) + JitLoad(10, 0x5000, "old", std::string(99, 'o')) +
                                 JitLoad(20, 0x5020, "new", "nn"));
  At(1001, Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  At(1002, Map(7, 0x5000, 0x1000, "//anon"));

  EXPECT_EQ(Code(7, 0x5000, 1020, 99), std::string(0x20, 'o'));
  EXPECT_EQ(Code(7, 0x501f, 1020, 4), "onno");
}

TEST_F(Tasks, ADecoderThatLagsLearnsThatItsJitCodeHasBeenReplaced) {
  files.is_live = true;
  UseTsc();
  files.Write("/jit-7.dump", JitHeader(0, true) + JitLoad(10, 0x5000, "first", "1") +
                                 JitLoad(50, 0x5100, "other", "o"));
  At(1001, Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  const std::uint64_t before_the_look = images.clock().tsc->ToPerfTime({__builtin_ia32_rdtsc()}).ns;
  ASSERT_GE(Version(7, 1020).until.ns, before_the_look);
  files.Append("/jit-7.dump", JitLoad(60, 0x5000, "second", "2"));
  EXPECT_EQ(Version(7, 1030).until.ns, 1060);
}

TEST_F(Tasks, AJitDumpOnAnotherClockIsAlignedByItsMapping) {
  files.Write("/jit-7.dump", JitHeader(5000, false) + JitLoad(5010, 0x5000, "first", "1") +
                                 JitLoad(5020, 0x5000, "second", "2"));
  At(100, Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  At(101, Map(7, 0x5000, 0x1000, "//anon"));
  EXPECT_EQ(Code(7, 0x5000, 105), "1");
  EXPECT_EQ(Code(7, 0x5000, 120), "2");
}

TEST_F(Tasks, AJitDumpWhoseHeaderHasTheDateIsAlignedByItsFirstEntry) {
  files.Write("/jit-7.dump", JitHeader(1'700'000'000'000'000, false) +
                                 JitLoad(5010, 0x5000, "first", "1") +
                                 JitLoad(5020, 0x5000, "second", "2"));
  At(100, Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  At(101, Map(7, 0x5000, 0x1000, "//anon"));
  EXPECT_EQ(Code(7, 0x5000, 105), "1");
  EXPECT_EQ(Code(7, 0x5000, 120), "2");
}

TEST_F(Tasks, AJitDumpIsReadOnAsItGrowsByAnyBytes) {
  files.is_live = true;
  UseTsc();
  files.Write("/jit-7.dump", "");
  At(1, Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  At(2, Map(7, 0x5000, 0x1000, "//anon"));
  for (const char byte : JitHeader(0, true) + JitLoad(10, 0x5000, "f", "code")) {
    ASSERT_EQ(Code(7, 0x5000), "");
    files.Append("/jit-7.dump", {&byte, 1});
  }
  EXPECT_EQ(Code(7, 0x5000, 2000, 9), "code");
}

TEST_F(Tasks, APerfMapGivesNamesAndNoCode) {
  files.Write("/tmp/perf-7.map",
              "\xef\xbb\xbf"
              "5000 10 LazyCompile:*f a.js:1\r\nnonsense\n0x5010 0x10 old\n5010 8 new");
  At(1, Map(7, 0x5000, 0x1000, "//anon"));
  EXPECT_EQ(Name(7, 0x500f), "LazyCompile:*f a.js:1");
  EXPECT_EQ(Name(7, 0x5010), "new");
  EXPECT_EQ(Name(7, 0x5020), "");
  EXPECT_EQ(symbols.Resolve(7, 0x5020).function->dso, "/tmp/perf-7.map");
  EXPECT_EQ(Code(7, 0x5000), "");
}

TEST_F(Tasks, JitFilesOfMegabytesAreReadWhole) {
  constexpr std::uint64_t kCount = 300;
  const std::string padding(10'000, 'x');
  std::string map;
  std::string dump = JitHeader(0, true) + JitLoad(1, 0x400000, "huge", std::string(3 << 20, 'h'));
  for (std::uint64_t i = 0; i < kCount; ++i) {
    map += fmt::format("{:x} 1 {}{}\n", 0x5000 + i, padding, i);
    dump += JitLoad(2, 0x6000 + i, padding + std::to_string(i), "c");
  }
  UseTsc();
  files.Write("/tmp/perf-7.map", map);
  files.Write("/jit-7.dump", dump);
  At(1001, Map(7, 0x1000, 0x1000, "/jit-7.dump"));
  At(1001, Map(7, 0x5000, 0x2000, "//anon"));

  for (std::uint64_t i = 0; i < kCount; ++i) {
    ASSERT_TRUE(Name(7, 0x5000 + i) == padding + std::to_string(i)) << i;
    ASSERT_TRUE(Name(7, 0x6000 + i) == padding + std::to_string(i)) << i;
  }
}

TEST_F(Tasks, ALivePerfMapIsReadOnAsItGrows) {
  files.is_live = true;
  files.Write("/tmp/perf-7.map", "5000 10 ha");
  files.Write("/memfd:doublemapper (deleted)", "not a program");
  At(1, Map(7, 0x5000, 0x1000, "/memfd:doublemapper (deleted)"));
  EXPECT_EQ(Name(7, 0x5000, 2), "");
  files.Append("/tmp/perf-7.map", "lf\n");
  EXPECT_EQ(Name(7, 0x5000, 3), "half");
  EXPECT_EQ(Code(7, 0x5000), "");
}

}  // namespace
}  // namespace auxreel::test
