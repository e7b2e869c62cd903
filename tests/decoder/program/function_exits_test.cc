// Where probes go: against labels that the assembler placed, and against objdump on real libraries.

#include "decoder/functions/function_exits.h"

#include <set>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "decoder/archive/stored_files.h"
#include "decoder/program/frame_rules.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Exits : public testing::Test {
 protected:
  void Open(const std::string& path) {
    file_ = OpenRegularFile(path).value();
    symbols_ = ReadElfSymbols(file_.get(), *files_, -1, path).value();
    rules_.emplace(file_.get());
    finder_.emplace(file_.get(), *symbols_,
                    [this](std::uint64_t offset) { return rules_->At(offset) != nullptr; });
  }

  // A library with the function `f`, and `others` after it.
  void Assemble(const std::string& body, const std::string& others = "") {
    const std::string source = dir_.Write(
        "f.s", fmt::format(".text; .type f,@function; f: {}\n.size f,.-f\n{}\n", body, others));
    Must(fmt::format("gcc -shared -nostdlib {} -o {}", source, dir_ / "f.so"));
    Open(dir_ / "f.so");
  }

  ElfFunction Function(std::string_view name = "f") {
    return FindFunctions(*symbols_, "", name).value().at(0);
  }

  // The returns, counted from the function's start.
  std::vector<std::uint64_t> Returns() {
    std::vector<std::uint64_t> returns = finder_->ExitsOf(Function()).returns;
    for (std::uint64_t& offset : returns) offset -= Function().file_offset;
    return returns;
  }

  TempDir dir_;
  std::unique_ptr<FileOpener> files_ = MakeStoredFiles();
  UniqueFd file_;
  std::optional<ElfSymbols> symbols_;
  std::optional<FrameRules> rules_;
  std::optional<ExitFinder> finder_;
};

TEST_F(Exits, ATableAfterTheReturnIsNoCode) {
  Assemble("lea 1f(%rip),%rax; ret; 1: .byte 0x90,0x50,0xc3,0x58");
  EXPECT_THAT(Returns(), ElementsAre(7));
}

TEST_F(Exits, NorIsOneThatIsJumpedOver) {
  Assemble("jmp 1f; .byte 0xc3,0xc3,0xb8; 1: nop; nop; nop; nop; ret");
  EXPECT_THAT(Returns(), ElementsAre(9));
}

TEST_F(Exits, NorWhatFollowsACallThatDoesNotComeBack) {
  for (const char* callee : {"ud2", "1: jmp 1b", "pop %rax; add $2,%rax; jmp *%rax",
                             "addq $2,(%rsp); ret", "jmp *%rdi"}) {
    Assemble("call g; .byte 0xc3,0xc3",
             fmt::format(".type g,@function; g: {}; .size g,.-g", callee));
    EXPECT_THAT(Returns(), IsEmpty()) << callee;
  }
  Assemble("call g; ret", ".type g,@function; g: ret; .size g,.-g");
  EXPECT_THAT(Returns(), ElementsAre(5));
}

TEST_F(Exits, NorWhatFollowsASystemCallInCodeThatNoCompilerMade) {
  Assemble("mov $60,%eax; syscall; .byte 0xc3");
  EXPECT_THAT(Returns(), IsEmpty());
  EXPECT_TRUE(finder_->ExitsOf(Function()).may_end_elsewhere);
}

TEST_F(Exits, NorWhatFollowsACallOfAbortThroughTheGot) {
  Assemble(".cfi_startproc; call *abort@GOTPCREL(%rip); .byte 0xc3; .cfi_endproc");
  EXPECT_THAT(Returns(), IsEmpty());
  Assemble(".cfi_startproc; call *puts@GOTPCREL(%rip); ret; .cfi_endproc");
  EXPECT_THAT(Returns(), ElementsAre(6));
}

TEST_F(Exits, NorALabelledTableAfterAnyCallThoughItHasFrameInformation) {
  for (const char* call :
       {"call die@PLT", "call *%rax", "syscall", "call g", "call *%rax; .p2align 4"}) {
    Assemble(fmt::format(".cfi_startproc; {}; table: .byte 0xc3,0x50; .cfi_endproc", call),
             ".type g,@function; g: ret; .size g,.-g");
    EXPECT_THAT(Returns(), IsEmpty()) << call;
    EXPECT_TRUE(finder_->ExitsOf(Function()).may_end_elsewhere) << call;
    EXPECT_FALSE(finder_->IsReturnSite(Function("table").file_offset)) << call;
  }
}

TEST_F(Exits, NorAByteThatIsAlsoPartOfAnotherInstruction) {
  Assemble("test %edi,%edi; jz 1f+1; 1: mov $0xc3,%al; ret");
  EXPECT_THAT(Returns(), IsEmpty());
  EXPECT_TRUE(finder_->ExitsOf(Function()).may_end_elsewhere);
}

TEST_F(Exits, ASwitchIsFollowedThroughItsTable) {
  Assemble(
      "cmp $1,%edi; ja 1f; lea 4f(%rip),%rdx; movslq (%rdx,%rdi,4),%rax; add %rdx,%rax; jmp *%rax;"
      "1: ret; 2: ret; 3: ret; 4: .long 2b-4b, 3b-4b, 0xc3c3c3c3");
  EXPECT_THAT(Returns(), ElementsAre(21, 22, 23));
}

TEST_F(Exits, TheEntryPassesOverWhatTheKernelWouldGetWrong) {
  Assemble("vzeroupper; nop; ret");
  EXPECT_EQ(finder_->EntryOf(Function()), Function().file_offset + 3);
  Assemble("pushf; popf; ret");
  EXPECT_EQ(finder_->EntryOf(Function()), std::nullopt);
}

TEST_F(Exits, BytesThatReadAsACallAreNoCaller) {
  Assemble("jmp *%rdi",
           ".type g,@function; g: .cfi_startproc; call f; nop; ret; .byte 0xe8; .long f-.-4;"
           ".byte 0x90; .cfi_endproc; .size g,.-g");
  const std::uint64_t caller = Function("g").file_offset;
  EXPECT_THAT(finder_->ReturnSitesOf(Function()), ElementsAre(caller + 5));
  EXPECT_TRUE(finder_->IsReturnSite(caller + 5));
  EXPECT_FALSE(finder_->IsReturnSite(caller + 3));
  EXPECT_FALSE(finder_->IsReturnSite(caller + 6));
}

// Compilers put no data among instructions, so objdump reads their code right.
TEST_F(Exits, InCompiledCodeTheyAreObjdumpsAndNoneIsMissedInSilence) {
  for (const char* library : {"libc.so.6", "libstdc++.so.6"}) {
    const std::string path =
        Lines(Must(fmt::format("realpath $(gcc -print-file-name={})", library)).out).at(0);
    Open(path);
    std::set<std::uint64_t> theirs;
    for (const std::string& line :
         Lines(Must("objdump -d --no-show-raw-insn " + path + R"( | grep -P ':\t(repz )?ret')")
                   .out)) {
      theirs.insert(symbols_->segments.OffsetOf(std::stoull(line, nullptr, 16)).value());
    }
    std::size_t found = 0;
    for (const SymbolTable::Entry& entry : symbols_->table.entries()) {
      const auto offset = symbols_->segments.OffsetOf(entry.start);
      if (entry.type == SymbolTable::Type::kData || !offset) continue;
      const FunctionExits exits = finder_->ExitsOf({"", entry.start, *offset, entry.size});
      const std::set ours(exits.returns.begin(), exits.returns.end());
      found += ours.size();
      EXPECT_TRUE(std::ranges::all_of(ours, [&](auto at) { return theirs.contains(at); }))
          << symbols_->table.NameOf(entry);
      EXPECT_TRUE(exits.may_end_elsewhere ||
                  std::includes(ours.begin(), ours.end(), theirs.lower_bound(*offset),
                                theirs.lower_bound(*offset + entry.size)))
          << symbols_->table.NameOf(entry);
    }
    EXPECT_GT(found, theirs.size() / 3) << library;
  }
}

}  // namespace
}  // namespace auxreel::test
