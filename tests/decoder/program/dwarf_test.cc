// Our DWARF reader, against LLVM's, and on files that are made to exhaust it.
#include <gmock/gmock.h>

#include "base/file.h"
#include "base/text.h"
#include "decoder/archive/stored_files.h"
#include "decoder/program/elf_file.h"
#include "decoder/program/inline_table.h"
#include "decoder/program/read_source_info.h"
#include "tests/decoder/program/fixture.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::string_view kInlinedHeader = R"(
extern volatile long sink;
[[gnu::cold]] void Complain(long);
namespace ns {
template <typename T> struct Box {
  T value;
  T Mixed(T other) const {
    if (value == 77) Complain(other);
    return value * 31 + other;
  }
};
inline long Sum(const long* items, int count) {
  long sum = 0;
  for (int i = 0; i < count; ++i) sum = Box<long>{sum}.Mixed(items[i]);
  return sum;
}
template <typename F> void Times(int count, F f) {
  for (int i = 0; i < count; ++i) f(i);
}
}
)";

constexpr std::string_view kInlinedUnit = R"(
#include "inlined.h"
[[gnu::visibility("hidden")]] long DROPPED(const long* items) { return ns::Sum(items, sink); }
long NAME(const long* items, int count) {
  ns::Times(count, [&](int i) { sink = ns::Sum(items + i, count); });
  return ns::Box<int>{count}.Mixed(3);
}
)";

class Dwarf : public ::testing::Test {
 protected:
  Outcome Run(const std::string& command) { return Must("cd " + folder.path() + " && " + command); }

  // lib.so, from two units.
  void Build(std::string_view compiler) {
    folder.Write("inlined.h", kInlinedHeader);
    folder.Write("a.cc", fmt::format("#define NAME A\n#define DROPPED X{}", kInlinedUnit));
    folder.Write("b.cc", fmt::format("#define NAME B\n#define DROPPED Y{}", kInlinedUnit));
    Run(
        fmt::format("rm -f *.dwo *.dwp; {0} -O2 -g -fPIC -ffunction-sections -c a.cc b.cc && "
                    "{0} -O2 -g -shared -nostdlib -Wl,--gc-sections a.o b.o -o lib.so",
                    compiler));
  }

  void BuildAssembly(std::string_view text) {
    folder.Write("a.s", fmt::format(".text; .globl f; f: 0: ret\n{}\n", text));
    Run("gcc -shared -nostdlib a.s -o lib.so && "
        "objcopy --compress-debug-sections=zstd lib.so");
  }

  std::unique_ptr<SourceInfo> Read() {
    const UniqueFd file = OpenRegularFile(folder / "lib.so").value();
    const GElf_Shdr header = ElfFile::Open(file.get())->FindSection(".text")->header;
    text = {header.sh_addr, header.sh_addr + header.sh_size};
    return ReadSourceInfo(file.get(), *opener, -1, folder / "lib.so",
                          {.notice = [this](const std::string& why) { notices.push_back(why); }});
  }

  // For each address in a function: "ADDRESS NAME FILE:LINE" of its frames, innermost first.
  std::vector<std::string> Ours() {
    const auto source = Read();
    std::vector<std::string> lines;
    for (std::uint64_t address = text.start; source && address < text.end; ++address) {
      const SourceScope* scope = source->ScopeAt(address).scope;
      SourcePlace place = source->LineAt(address).value_or(LineRange()).place;
      for (; scope != nullptr; place = scope->call, scope = scope->caller) {
        lines.push_back(fmt::format(
            "{:#x} {} {}:{}", address, scope->caller != nullptr ? scope->linkage_name : "-",
            place.file != nullptr && place.line != 0 ? place.file->path : "", place.line));
      }
    }
    return lines;
  }

  std::vector<std::string> Llvms() {
    Read();
    return Lines(Run(fmt::format(R"(seq {} {} |
        llvm-symbolizer-19 --obj=lib.so --inlines --no-demangle --output-style=JSON |
        jq -r '.Address as $a | .Symbol | select(.[-1].StartLine > 0) | (.[-1].FunctionName = "-") |
               .[] | if .Line == 0 then .FileName = "" else . end |
               [$a, .FunctionName, .FileName + ":" + (.Line | tostring)] | join(" ")')",
                                 text.start, text.end - 1))
                     .out);
  }

  TempDir folder;
  std::unique_ptr<FileOpener> opener = MakeStoredFiles();
  AddressRange text;
  std::vector<std::string> notices;
};

TEST_F(Dwarf, LinesAndInlinedCallsAreThoseOfLlvm) {
  for (const char* compiler :
       {"g++ -gdwarf-3", "g++ -gdwarf-4 -m32", "g++ -gdwarf-5 -fuse-ld=gold", "g++ -gdwarf64",
        "g++ -flto", "clang++-19 -gdwarf-4", "clang++-19 -gdwarf-5 -fuse-ld=lld"}) {
    Build(compiler);
    const std::vector<std::string> ours = Ours();
    EXPECT_THAT(ours, Contains(HasSubstr("Mixed"))) << compiler;
    EXPECT_EQ(Difference(ours, Llvms()), "") << compiler;
  }
  EXPECT_THAT(notices, IsEmpty());
}

TEST_F(Dwarf, IsTheSameHoweverItIsStored) {
  Build("g++");
  const std::vector<std::string> plain = Ours();
  Run("mv lib.so plain.so");
  for (const char* change : {"objcopy --compress-debug-sections=zlib lib.so",
                             "objcopy --compress-debug-sections=zlib-gnu lib.so",
                             "objcopy --compress-debug-sections=zstd lib.so",
                             "cp lib.so other.so; dwz -m common.dwz -r lib.so other.so",
                             "cp lib.so other.so; dwz -5 -m common.dwz -r lib.so other.so"}) {
    Run(fmt::format("cp plain.so lib.so; {}", change));
    EXPECT_EQ(Difference(Ours(), plain), "") << change;
  }
  EXPECT_THAT(notices, IsEmpty());
  Run("rm common.dwz");
  Read();
  EXPECT_THAT(notices, ElementsAre(HasSubstr("common.dwz is missing")));
}

TEST_F(Dwarf, SplitUnitsAreFoundInDwoFilesAndPackages) {
  for (const std::string compiler :
       {"g++ -gdwarf-4", "g++ -gdwarf-5", "clang++-19 -gdwarf-4", "clang++-19 -gdwarf-5"}) {
    Build(compiler);
    const std::vector<std::string> whole = Ours();
    Build(compiler + " -gsplit-dwarf");
    EXPECT_EQ(Difference(Ours(), whole), "") << compiler;
    Run("llvm-dwp-19 a.dwo b.dwo -o lib.so.dwp && rm *.dwo");
    EXPECT_EQ(Difference(Ours(), whole), "") << compiler << ", packaged";
  }
  EXPECT_THAT(notices, IsEmpty());
  Run("rm lib.so.dwp");
  Ours();
  EXPECT_THAT(notices, ElementsAre(HasSubstr(".dwo is missing")));
}

TEST_F(Dwarf, AnInlineTableHasTheSameCalls) {
  Build("g++");
  const auto source = Read();
  const auto table = ReadInlineTable(WriteInlineTable(*source));
  const auto calls_at = [](SourceInfo& info, std::uint64_t address) {
    std::string names;
    for (const SourceScope* scope = info.ScopeAt(address).scope;
         scope != nullptr && scope->caller != nullptr; scope = scope->caller) {
      names.append(scope->linkage_name).append(" ");
    }
    return names;
  };
  std::string all;
  for (std::uint64_t address = text.start; address < text.end; ++address) {
    ASSERT_EQ(calls_at(*table, address), calls_at(*source, address));
    all += calls_at(*table, address);
  }
  EXPECT_THAT(all, HasSubstr("MixedEl _ZN2ns3SumEPKli operator() "));
}

// A unit for `f`, with children, and the abbreviation 2 for a function with a list of ranges.
constexpr std::string_view kUnitStart = R"(
    .section .debug_abbrev
    .byte 1, 0x11, 1,  0x10, 0x17,  0x11, 0x01,  0x12, 0x0b,  0, 0
    .byte 2, 0x2e, 0,  0x55, 0x0b,  0, 0,  0
    .section .debug_info
    .long 2f - 1f
    1: .short 4; .long 0; .byte 8,  1; .long 0; .quad 0b; .byte 1
)";

TEST_F(Dwarf, ASmallFileCannotAskForMuch) {
  for (const char* rest : {
           // A section that unpacks to far more than any real one.
           "2: .section .debug_str; .fill 70000000",
           // Each byte of this line program is a row.
           R"(2: .section .debug_line; .long 4f - 3f; 3: .short 4; .long 8
              .byte 1, 1, 1, 0, 1, 1, 0, 0; .fill 8000000, 1, 2; 4:)",
           // Every function has the same long list of ranges.
           R"(.fill 100000, 2, 2; 2: .section .debug_ranges; .fill 200000, 8, 1)",
       }) {
    BuildAssembly(fmt::format("{}{}", kUnitStart, rest));
    notices.clear();
    Ours();
    EXPECT_THAT(notices, ElementsAre(HasSubstr("more than the 64 MiB"))) << rest;
  }
}

TEST_F(Dwarf, AnEntryMayBeItsOwnOrigin) {
  BuildAssembly(R"(
      .section .debug_abbrev
      .byte 1, 0x11, 1,  0x11, 0x01,  0x12, 0x0b,  0, 0
      .byte 2, 0x2e, 0,  0x31, 0x11,  0x11, 0x01,  0x12, 0x0b,  0x03, 0x08,  0, 0,  0
      .section .debug_info
      5: .long 2f - 1f
      1: .short 4; .long 0; .byte 8,  1; .quad 0b; .byte 1
      6: .byte 2, 6b - 5b; .quad 0b; .byte 1; .asciz "f"; 2:)");
  const auto source = Read();
  EXPECT_EQ(source->ScopeAt(text.start).scope->linkage_name, "f");
}

}  // namespace
}  // namespace auxreel::test
