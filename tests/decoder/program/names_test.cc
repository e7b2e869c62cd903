#include <dwarf.h>

#include <random>
#include <set>

#include <gmock/gmock.h>

#include "base/file.h"
#include "base/text.h"
#include "decoder/archive/stored_files.h"
#include "decoder/functions/find_function.h"
#include "decoder/program/frame_rules.h"
#include "decoder/resolve/source_lines.h"
#include "decoder/resolve/unwinder.h"
#include "proto/names/demangle.h"
#include "proto/record/build_id.h"
#include "tests/decoder/program/fixture.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kSource = R"(
extern "C" void imported(int);
static inline __attribute__((always_inline)) void Inner(int x) {
  imported(x);
}
namespace ns {
int Parse(const char* text) {
  Inner(*text);
  return 1;
}
int Parse(int number) { return number + 2; }
}
extern "C" __attribute__((visibility("hidden"))) int handle_request() { return 3; }
extern "C" int __aliased() { return 4; }
extern "C" int aliased() __attribute__((alias("__aliased")));
extern "C" int weakly_aliased() __attribute__((weak, alias("__aliased")));
)";

class Names : public ::testing::Test {
 protected:
  void Run(const std::string& command) { Must("cd " + folder.path() + " && " + command); }

  std::string NameIn(std::string_view path, std::uint64_t address,
                     StoredFilesOptions options = {}) {
    const auto opener = MakeStoredFiles(std::move(options));
    World world(*opener);
    world.At(1, MapLibrary(7, path));
    return std::string(world.Name(7, kLibrary + address));
  }

  TempDir folder;
};

TEST_F(Names, AFunctionIsOneWhereverItIsMapped) {
  const std::string path = BuildLibrary(folder, "lib.so", kSource);
  const std::uint64_t parse = AddressByNm(path, "_ZN2ns5ParseEPKc");
  const auto opener = MakeStoredFiles();
  World world(*opener);
  world.At(1, MapLibrary(7, path));
  world.At(1, Map(8, 0x10000, 0x1000, path, parse & ~0xfff));

  const Symbol symbol = world.symbols.Resolve(7, kLibrary + parse + 2);
  EXPECT_EQ(symbol.start, kLibrary + parse);
  EXPECT_EQ(symbol.function->name, "ns::Parse");
  EXPECT_EQ(symbol.function->signature, "ns::Parse(char const*)");
  EXPECT_EQ(symbol.function->dso, path);
  EXPECT_EQ(&world.symbols.function(symbol.function->id), symbol.function);
  EXPECT_EQ(world.symbols.Resolve(8, 0x10000 + (parse & 0xfff)).function, symbol.function);
  EXPECT_EQ(world.Name(7, kLibrary + AddressByNm(path, "__aliased")), "aliased");
  EXPECT_EQ(world.symbols.Resolve(7, 0x10).function->id, 0);

  world.At(2, CommRecord{7, 7, "next", true});
  EXPECT_EQ(world.Name(7, kLibrary + parse + 2), "");
}

TEST_F(Names, PltStubsAreNamedAsObjdumpNamesThem) {
  for (const char* flags : {"", "-Wl,-z,ibtplt", "-Wl,-z,now", "-m32"}) {
    const std::string path = BuildLibrary(folder, "lib.so", kSource, flags);
    const std::string line = Shell("objdump -d " + path + " | grep '<imported@plt>:'").out;
    const std::uint64_t stub = ParseUnsigned(Split(line, ' ').at(0), 16).value();
    EXPECT_EQ(NameIn(path, stub + 1), "imported@plt") << flags;
  }
}

TEST_F(Names, AStrippedFileTakesItsNamesFromItsOwnDebugFileOnly) {
  for (const char* flags : {"-Wl,--build-id", "-Wl,--build-id=none"}) {
    const std::string path = BuildLibrary(folder, "lib.so", kSource, flags);
    const std::uint64_t hidden = AddressByNm(path, "handle_request");
    const std::uint64_t exported = AddressByNm(path, "_ZN2ns5ParseEi");
    Run("objcopy --only-keep-debug lib.so lib.debug && "
        "objcopy --strip-all --add-gnu-debuglink=lib.debug lib.so");
    EXPECT_EQ(NameIn(path, hidden), "handle_request") << flags;

    BuildLibrary(folder, "lib.debug", std::string(kSource) + "int other;", flags);
    EXPECT_EQ(NameIn(path, hidden), "") << flags;
    EXPECT_EQ(NameIn(path, exported), "ns::Parse") << flags;
  }
}

TEST_F(Names, DebugFilesAreFoundByBuildId) {
  const std::string path = BuildLibrary(folder, "lib.so", kSource);
  const std::uint64_t hidden = AddressByNm(path, "handle_request");
  const std::string id = ToHex(BuildIdByReadelf(path)).insert(2, "/");
  folder.Write("usr/lib/debug/.build-id/" + id + ".debug", ReadFile(path).value());
  Run("strip lib.so");
  EXPECT_EQ(NameIn("/lib.so", hidden, {.symfs = folder.path()}), "handle_request");
}

TEST_F(Names, FunctionsAreFoundByAnyOfTheirNames) {
  const std::string path = BuildLibrary(folder, "lib.so", kSource, "-Wl,-Ttext-segment=0x400000");
  const std::uint64_t address = AddressByNm(path, "_ZN2ns5ParseEi");
  for (const char* name : {"ns::Parse(int)", "_ZN2ns5ParseEi", "ns::Parse#2"}) {
    const auto found = FindFunction(path, name);
    ASSERT_TRUE(found) << found.error().message;
    EXPECT_EQ(found->address, address);
    EXPECT_EQ(found->file_offset, address - 0x400000);
  }
  EXPECT_TRUE(FindFunction(path, "weakly_aliased"));

  const auto error = [&](const char* name) { return FindFunction(path, name).error().message; };
  EXPECT_THAT(error("ns::Parse"), HasSubstr("ns::Parse#1  ns::Parse(char const*)"));
  EXPECT_THAT(error("handle_reqest"), HasSubstr("Did you mean 'handle_request'?"));
  EXPECT_THAT(error("Parse"), HasSubstr("Did you mean 'ns::Parse'?"));
  EXPECT_THAT(error("imported"), HasSubstr("name the library"));
  EXPECT_THAT(FindFunction(path + ".cc", "f").error().message, HasSubstr("not an ELF"));
}

TEST_F(Names, SourceLinesAndInlinedCallsAreThoseOfAddr2line) {
  for (const char* flags : {"-gdwarf-4", "-gdwarf-5 -gz"}) {
    const std::string path = BuildLibrary(folder, "lib.so", kSource, flags);
    const std::uint64_t parse = AddressByNm(path, "_ZN2ns5ParseEPKc");
    const std::uint64_t end = AddressByNm(path, "__aliased");
    const std::string expected =
        Shell(fmt::format("printf '%x\\n' $(seq {} {}) | addr2line -i -e {}", parse, end, path))
            .out;
    Run("objcopy --only-keep-debug lib.so lib.debug && "
        "objcopy --strip-all --add-gnu-debuglink=lib.debug lib.so");

    const auto opener = MakeStoredFiles();
    World world(*opener);
    world.At(1, MapLibrary(7, path));
    SourceLines lines(world.tasks);
    std::string found;
    std::set<std::string> functions;
    for (std::uint64_t address = parse; address <= end; ++address) {
      for (const SourceFrame& frame : lines.At(7, kLibrary + address)) {
        found += fmt::format("{}:{}\n", frame.file, frame.line);
        functions.insert(frame.inlined_function);
      }
    }
    EXPECT_EQ(found, expected);
    EXPECT_THAT(functions, ::testing::ElementsAre("", "Inner"));
  }
}

TEST_F(Names, NoStringIsReadPastTheEndOfItsSection) {
  // One unit of DWARF 4. Its last attribute is the compiler's folder, in the given form.
  constexpr std::string_view kUnit = R"(asm(R"asm(
      .globl f; .file 1 "a.c"
      f: 0: .loc 1 5
      ret
      .section .debug_abbrev
      .byte 1, 0x11, 0,  0x10, 0x17,  0x11, 0x01,  0x12, 0x0b,  0x1b, {},  0, 0, 0
      .section .debug_info
      .long 2f - 1f
      1: .short 4; .long 0; .byte 8,  1; .long 0; .quad 0b; .byte 1
      {}
      )asm");)";
  for (const auto& [form, value, file] : std::vector<std::tuple<int, const char*, const char*>>{
           {DW_FORM_string, R"(.asciz "/in"; 2:)", "/in/a.c"},
           {DW_FORM_string, R"(.ascii "/in!"; 2:)", ""},
           {DW_FORM_string, "2:", ""},
           {DW_FORM_strp, R"(.long 0; 2: .section .debug_str; .ascii "/in")", "/in/a.c"},
           {DW_FORM_line_strp, R"(.long 0; 2: .section .debug_line_str; .ascii "/in")", "/in/a.c"},
       }) {
    const std::string path = BuildLibrary(folder, "lib.so", fmt::format(kUnit, form, value));
    const auto opener = MakeStoredFiles();
    World world(*opener);
    world.At(1, MapLibrary(7, path));
    SourceLines lines(world.tasks);
    const auto frames = lines.At(7, kLibrary + AddressByNm(path, "f"));
    EXPECT_EQ(frames.empty() ? "" : frames[0].file, file) << value;
  }
}

TEST_F(Names, FrameRulesAreFoundWithoutSectionHeaders) {
  std::string library = ReadFile(BuildLibrary(folder, "lib.so", kSource)).value();
  Store(&library[offsetof(Elf64_Ehdr, e_shoff)], Elf64_Off{0});
  Store(&library[offsetof(Elf64_Ehdr, e_shnum)], std::array<Elf64_Half, 2>{});
  FrameRules rules(MakeMemoryFile(AsBytes(library))->get());
  EXPECT_NE(rules.At(AddressByNm(folder / "lib.so", "_ZN2ns5ParseEPKc")), nullptr);
}

TEST_F(Names, MiniDebugInfoAddsToTheDynamicSymbols) {
  const std::string path = BuildLibrary(folder, "lib.so", kSource);
  const std::uint64_t hidden = AddressByNm(path, "handle_request");
  const std::uint64_t exported = AddressByNm(path, "_ZN2ns5ParseEi");
  Run("objcopy --only-keep-debug lib.so mini && strip -K handle_request mini && xz -0 mini && "
      "strip lib.so && objcopy --add-section .gnu_debugdata=mini.xz lib.so good.so && "
      "head -c 100 mini.xz >cut.xz && objcopy --add-section .gnu_debugdata=cut.xz lib.so cut.so");
  EXPECT_EQ(NameIn(folder / "good.so", hidden), "handle_request");
  EXPECT_EQ(NameIn(folder / "good.so", exported), "ns::Parse");
  EXPECT_EQ(NameIn(folder / "cut.so", hidden), "");
  EXPECT_EQ(NameIn(folder / "cut.so", exported), "ns::Parse");
}

TEST_F(Names, TextThatIsCopiedInPlaceKeepsItsFile) {
  constexpr std::uint64_t kHugePage = 2 << 20;
  constexpr std::uint64_t kProgram = 0x400000;
  const std::string path = BuildLibrary(folder, "lib.so", kSource);
  const std::uint64_t hidden = AddressByNm(path, "handle_request");
  FakeFiles files;
  for (const char* name : {"/program", "/lib.so"}) files.Write(name, ReadFile(path).value());
  World world(files);
  world.At(1, Map(7, kProgram + 0x1000, 0x1000, "/program", 0x1000));
  world.At(1, MapLibrary(7, "/lib.so"));

  world.At(2, Map(7, kProgram, kHugePage, "/anon_hugepage (deleted)"));
  world.At(2, Map(7, kLibrary, kHugePage, "//anon"));
  EXPECT_EQ(world.Name(7, kProgram + hidden), "handle_request");
  EXPECT_EQ(world.Name(7, kLibrary + hidden), "handle_request");
  EXPECT_EQ(world.tasks.MappingAt(7, kProgram + 0x2000)->image->kind(), Image::Kind::kAnonymous);

  world.At(3, Map(7, kLibrary + 0x1000, 0x1000, "//anon"));
  EXPECT_EQ(world.Code(7, kLibrary + hidden), "") << "a JIT may have a closed library's addresses";
}

TEST_F(Names, ADamagedFileGivesNoNamesAtWorst) {
  const std::string good =
      ReadFile(BuildLibrary(folder, "lib.so", kSource, "-g -Wl,-z,noseparate-code")).value();
  const std::uint64_t parse = AddressByNm(folder / "lib.so", "_ZN2ns5ParseEPKc");
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  Attr attr;
  attr.sample_regs_user = 0x1c0;
  const std::array<std::uint64_t, 3> registers{0x1010, 0x1000, kLibrary + parse + 8};
  const std::vector<std::uint64_t> stack(64, kLibrary + parse + 9);
  Sample sample{{.pid = 7}};
  sample.user_regs = {PERF_SAMPLE_REGS_ABI_64, registers};
  sample.user_stack = std::as_bytes(std::span(stack));
  sample.user_stack_valid = sample.user_stack.size();

  int named = 0;
  for (int round = 0; round < 500; ++round) {
    std::string bad = good;
    for (int i = 0; i < 20; ++i) bad[random() % bad.size()] = static_cast<char>(random());
    FakeFiles files;
    files.Write("/lib.so", round % 10 == 0 ? bad.substr(0, random() % bad.size()) : bad);
    World world(files);
    world.At(1, MapLibrary(7, "/lib.so"));
    named += world.Name(7, kLibrary + parse) == "ns::Parse" ? 1 : 0;
    SourceLines(world.tasks).At(7, kLibrary + parse + 8);
    std::vector<std::uint64_t> chain;
    Unwinder(world.tasks).Unwind(attr, sample, chain);
    ASSERT_EQ(chain.at(0), registers[2]);
  }
  EXPECT_GT(named, 100);
  EXPECT_LT(named, 500);
}

TEST(Demangle, KnowsRustAndKeepsSuffixes) {
  EXPECT_EQ(Demangle("_ZN4core3fmt5write17h0123456789abcdefE").name, "core::fmt::write");
  EXPECT_EQ(Demangle("_RNvCs1234_5hello4main").name, "hello::main");
  EXPECT_EQ(Demangle("_RNvCs1234_5hello4main.cold").signature, "hello::main.cold");
  EXPECT_EQ(Demangle("_RNvCs1234_5hello4main.llvm.123").signature, "hello::main");
  EXPECT_EQ(Demangle("_RINvC1a1fKo123456789abcdef01_E").name, "a::f::<0x123456789abcdef01>");
  EXPECT_EQ(Demangle("_Znwm@plt").signature, "operator new(unsigned long)@plt");
  EXPECT_EQ(Demangle("_Zbroken").name, "_Zbroken");
}

TEST(Demangle, ANameThatDoublesAtEachStepIsLeftAlone) {
  std::string name = "_Z1fI1pIiiE";
  for (const char last : std::string_view("123456789ABCDEFGHIJKLMNOPQRSTUV")) {
    name += fmt::format("S0_IS{0}_S{0}_E", last);
  }
  EXPECT_THAT(Demangle(name.substr(0, 22) + "Evv").name, HasSubstr("p<p<int, int>, p<int, int> >"));
  name += "Evv";
  EXPECT_EQ(Demangle(name).name, name);
}

}  // namespace
}  // namespace auxreel::test
