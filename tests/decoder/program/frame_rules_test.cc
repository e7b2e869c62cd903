// Call frame information, against binutils, and with entries that are made to exhaust a reader.
#include "decoder/program/frame_rules.h"

#include <gmock/gmock.h>

#include "base/file.h"
#include "base/text.h"
#include "decoder/resolve/unwinder.h"
#include "tests/decoder/program/fixture.h"
#include "tests/support/bytes.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using ::testing::ElementsAre;

constexpr std::uint64_t kStackStart = 0x7000;

class Frames : public ::testing::Test {
 protected:
  // Of a function with these directives, on a stack whose words are 100, 101 and so on.
  std::optional<std::uint64_t> ReturnAddressWith(std::string_view directives) {
    folder.Write("a.s", fmt::format("f: .cfi_startproc\n{}\nret\n.cfi_endproc\n", directives));
    Must(fmt::format("gcc -shared -nostdlib {} -o {}", folder / "a.s", folder / "lib.so"));
    FrameRules rules(OpenRegularFile(folder / "lib.so")->get());
    const FrameRule* rule = rules.At(AddressByNm(folder / "lib.so", "f"));
    if (rule == nullptr) return std::nullopt;
    const std::array<std::uint64_t, 4> words{100, 101, 102, 103};
    FrameRegisters frame;
    frame.values[kSpecial64.stack_pointer] = kStackStart;
    return rule->Apply(frame, {kStackStart, std::as_bytes(std::span(words))})
        .values[kSpecial64.address];
  }

  TempDir folder;
};

TEST_F(Frames, TheRowsOfTheCLibraryAreThoseOfReadelf) {
  const std::string path(Trim(Must("gcc -print-file-name=libc.so.6").out));
  const UniqueFd file = OpenRegularFile(path).value();
  const GElf_Shdr section = ElfFile::Open(file.get())->FindSection(".eh_frame")->header;
  const dwarf::CallFrames frames(dwarf::CallFrames::Kind::kEhFrame,
                                 ReadRange(file.get(), section.sh_offset, section.sh_size),
                                 section.sh_addr, 8);
  // Of each row: its address, its CFA, and where the return address and %rbx are.
  const auto rows = Lines(Must(fmt::format(R"(readelf -wN -wF {} |
      awk '/ CIE/ {{ cie = 1 }} / FDE/ {{ cie = 0 }} $1 == "LOC" {{ rbx = $3 == "rbx" }}
           !cie && length($1) == 16 && $2 ~ /^r[sb]p/ && $NF ~ /^c/ && !/\(/ {{
             print $1, $2, $NF, rbx && $3 ~ /^c/ ? $3 : "-" }}')",
                                           path))
                              .out);
  ASSERT_GT(rows.size(), 10'000U);
  const auto describe = [](const dwarf::RegisterRule& rule) {
    return rule.kind == dwarf::RegisterRule::Kind::kAtOffset
               ? fmt::format("c{:+}", static_cast<std::int64_t>(rule.number))
               : "-";
  };
  for (const std::string& expected : rows) {
    const std::uint64_t address = ParseUnsigned(expected.substr(0, 16), 16).value();
    // A last row may be at its function's end, which can be the start of the next.
    const dwarf::CallFrames::Entry* entry = frames.Find(address);
    if (entry == nullptr || entry->start == address) continue;
    const dwarf::FrameRow row = frames.RowAt(address).value();
    ASSERT_EQ(fmt::format("{:016x} {}+{} {} {}", address, row.cfa_register == 7 ? "rsp" : "rbp",
                          row.cfa_offset, describe(row.registers[16]), describe(row.registers[3])),
              expected);
  }
}

TEST_F(Frames, ExpressionsAreEvaluated) {
  EXPECT_EQ(ReturnAddressWith(""), 100);
  // The CFA is %rsp + 32, plus a signed constant of -8.
  EXPECT_EQ(ReturnAddressWith(".cfi_escape 0x0f, 5, 0x77, 32, 0x09, 0xf8, 0x22"), 102);
  // The return address is at the CFA, which starts out on the expression's stack, plus 16.
  EXPECT_EQ(ReturnAddressWith(".cfi_escape 0x10, 16, 2, 0x23, 16"), 103);
}

TEST_F(Frames, NoEntryTakesLongOrMuchMemory) {
  // A rule for register 2^26, and then a copy of all rules.
  EXPECT_EQ(ReturnAddressWith(".cfi_escape 0x07, 0x80, 0x80, 0x80, 0x20, 0x0a"), 100);
  EXPECT_EQ(ReturnAddressWith(".rept 16; .cfi_escape 0x0a; .endr"), 100);
  for (const char* directives : {
           ".rept 17; .cfi_escape 0x0a; .endr",            // Too many remembered states.
           ".cfi_escape 0x0b",                             // None to restore.
           ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff",        // An expression that jumps to itself.
           ".cfi_escape 0x0c, 0x80, 0x80, 0x80, 0x20, 8",  // The CFA is in register 2^26.
           ".rept 40000; .cfi_escape 8, 3, 8, 3, 8, 3, 8, 3; .endr",  // Too long.
       }) {
    EXPECT_EQ(ReturnAddressWith(directives), std::nullopt) << directives;
  }
}

TEST_F(Frames, CodeWithoutSymbolsIsCutIntoFunctions) {
  const std::string path = BuildLibrary(folder, "lib.so", R"(
      [[gnu::cold]] void Complain();
      void Other(int);
      extern "C" [[gnu::visibility("hidden")]] void first(int x) { Other(x), Other(x); }
      extern "C" [[gnu::visibility("hidden")]] void second(int x) {
        Other(x);
        if (x == 7) Complain();
        Other(x), Other(x);
      })",
                                        "-O2");
  const std::uint64_t first = AddressByNm(path, "first");
  const std::uint64_t second = AddressByNm(path, "second");
  const std::uint64_t cold = AddressByNm(path, "second.cold");
  Must("strip " + path);
  FakeFiles files;
  files.Write("/lib.so", ReadFile(path).value());
  World world(files);
  world.At(1, MapLibrary(7, "/lib.so"));

  const auto at = [&](std::uint64_t offset) { return world.symbols.Resolve(7, kLibrary + offset); };
  EXPECT_EQ(at(first + 5).start, kLibrary + first);
  EXPECT_EQ(at(first + 5).function, at(first).function);
  EXPECT_EQ(at(second + 5).function->offset, second);
  EXPECT_EQ(at(second).function->name, "");
  EXPECT_FALSE(at(second).function->cold);
  EXPECT_TRUE(at(cold).function->cold);

  const Mapping mapping = *world.tasks.MappingAt(7, kLibrary);
  for (std::uint64_t offset = 0x1000; offset < second + 20; ++offset) {
    const AddressRange extent = world.symbols.ExtentOf(mapping, kLibrary + offset);
    ASSERT_TRUE(extent.Holds(kLibrary + offset));
    ASSERT_EQ(at(extent.start - kLibrary).function, at(offset).function);
    ASSERT_EQ(at(extent.end - 1 - kLibrary).function, at(offset).function);
  }
}

class JitFrames : public ::testing::Test {
 protected:
  // Of a sample at `address`, with a frame pointer that points nowhere.
  std::vector<std::uint64_t> Unwind(std::uint64_t address,
                                    const std::vector<std::uint64_t>& stack) {
    World world(files);
    world.At(1, Map(7, 0x1000, 0x1000, "/jit-7.dump"));
    world.At(2, Map(7, 0x5000, 0x1000, "//anon"));
    Attr attr;
    attr.sample_regs_user = 0x1c0;
    const std::array<std::uint64_t, 3> registers{1, kStackStart, address};
    Sample sample{{.pid = 7}};
    sample.user_regs = {PERF_SAMPLE_REGS_ABI_64, registers};
    sample.user_stack = std::as_bytes(std::span(stack));
    sample.user_stack_valid = sample.user_stack.size();
    std::vector<std::uint64_t> chain;
    Unwinder(world.tasks).Unwind(attr, sample, chain);
    return chain;
  }

  FakeFiles files;
};

TEST_F(JitFrames, AreUnwoundByTheJitDumpOrAsTrampolines) {
  using namespace std::string_literals;
  // The function's second byte has two words below its return address.
  const std::string common = Packed(0) + "\1zR\0\1\x78\x10\1\x1b\x0c\7\x08\x90\1"s;
  const std::string entry = Packed(static_cast<int>(common.size()) + 8, -48, 8) + "\0\x41\x0e\x18"s;
  const std::string frames = Packed(static_cast<int>(common.size())) + common +
                             Packed(static_cast<int>(entry.size())) + entry;
  const std::string body =
      Packed(frames.size() + 4, std::uint64_t{4}, std::uint64_t{0}) + frames + "indx";
  files.Write("/jit-7.dump", JitHeader(0, false) +
                                 Packed(4, static_cast<int>(16 + body.size()), std::uint64_t{0}) +
                                 body + JitLoad(0, 0x5000, "described", "12345678") +
                                 JitLoad(0, 0x5100, "trampoline", "12345678"));

  EXPECT_THAT(Unwind(0x5001, {0x5201, 0x5202, 0x5105, 9, 0x5203}),
              ElementsAre(0x5001, 0x5105, 0x5203));
  EXPECT_THAT(Unwind(0x5000, {0x5201}), ElementsAre(0x5000, 0x5201));
}

}  // namespace
}  // namespace auxreel::test
