// What a stripped Go program's table says, against the symbols and the DWARF that it had before.

#include "decoder/program/go_table.h"

#include <map>
#include <random>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "base/text.h"
#include "decoder/program/go_source_info.h"
#include "tests/support/go.h"

namespace auxreel::test {
namespace {

std::optional<GoTable> TableIn(std::string_view content) {
  const UniqueFd file = MakeMemoryFile(AsBytes(content)).value();
  const auto elf = ElfFile::Open(file.get());
  return elf ? GoTable::Read(*elf) : std::nullopt;
}

// As llvm-symbolizer prints them, without the function that the symbol table names.
std::string FramesAt(SourceInfo& source, std::uint64_t address) {
  std::string text;
  SourcePlace place = source.LineAt(address).value_or(LineRange()).place;
  for (const SourceScope* scope = source.ScopeAt(address).scope; scope != nullptr;
       scope = scope->caller) {
    if (scope->caller != nullptr) text += std::string(scope->linkage_name) + ' ';
    text += fmt::format("{}:{} ", place.file != nullptr ? FileName(place.file->path) : "??",
                        place.line);
    place = scope->call;
  }
  return text;
}

class GoTableTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    program_ = BuildGo(dir_, "patterns", GetParam());
    Must(fmt::format("llvm-strip-19 {0} -o {0}.stripped", program_));
    stripped_ = ReadFile(program_ + ".stripped").value();
  }

  // The file with nothing but what a recording carries of it.
  [[nodiscard]] std::string Carried() const {
    const UniqueFd file = MakeMemoryFile(AsBytes(stripped_)).value();
    std::string carried(stripped_.size(), '\0');
    for (const auto [offset, size] : PartsForNames(ElfFile::Open(file.get()).value())) {
      carried.replace(offset, size, stripped_, offset, size);
    }
    return carried;
  }

  TempDir dir_;
  std::string program_;
  std::string stripped_;
};

TEST_P(GoTableTest, NamesAreTheLinkers) {
  SymbolTable ours;
  TableIn(Carried()).value().AddFunctionsTo(ours);
  ours.Finish();
  std::multimap<std::uint64_t, std::string> theirs;
  for (const std::string& line : Lines(Must("nm --defined-only " + program_).out)) {
    theirs.emplace(std::stoull(line, nullptr, 16), line.substr(19));
  }

  std::set<std::string_view> names;
  std::size_t same = 0;
  for (const SymbolTable::Entry& entry : ours.entries()) {
    const std::string name(ours.NameOf(entry));
    if (name.find('[') != std::string::npos || name.find("·") != std::string::npos) continue;
    EXPECT_TRUE(names.insert(ours.NameOf(entry)).second) << name << " is there twice";
    const auto [first, last] = theirs.equal_range(entry.start);
    const bool found = std::any_of(first, last, [&](const auto& symbol) {
      return symbol.second == name || symbol.second == name + ".abi0";
    });
    EXPECT_TRUE(found) << name;
    same += found ? 1 : 0;
  }
  EXPECT_GT(same, 1000);
  EXPECT_NE(ours.FindByName("main.left"), nullptr);
}

TEST_P(GoTableTest, LinesAndInlinedCallsAreThoseOfTheDwarf) {
  const GoTable table = TableIn(Carried()).value();
  const auto source = MakeGoSourceInfo(table, nullptr);
  std::vector<std::uint64_t> addresses;
  std::string input;
  for (std::size_t index = 0; index < table.size(); ++index) {
    // The DWARF leaves out what the runtime leaves out of a traceback.
    const GoTable::Function function = table[index];
    if (!function.name.starts_with("main.") && !function.name.starts_with("runtime.gc")) continue;
    if (table.IsAssembly(function) || function.name.find("wrap") != std::string::npos) continue;
    std::uint64_t start = function.start;
    for (const GoTable::Step& step : table.Steps(function, GoTable::Column::kLine)) {
      addresses.push_back(std::exchange(start, step.end));
      input += fmt::format("{:#x}\n", addresses.back());
    }
  }
  std::istringstream answers(
      Must(fmt::format("llvm-symbolizer-19 --inlines --no-demangle -e {} < {}", program_,
                       dir_.Write("addresses", input)))
          .out);

  std::size_t inlined = 0;
  for (const std::uint64_t address : addresses) {
    std::vector<std::string> parts;
    for (std::string line; std::getline(answers, line) && !line.empty();) {
      parts.push_back(
          parts.size() % 2 == 0 ? line : std::string(FileName(line.substr(0, line.rfind(':')))));
    }
    ASSERT_GE(parts.size(), 2);
    parts.erase(parts.end() - 2);
    inlined += parts.size() > 1 ? 1 : 0;
    EXPECT_EQ(FramesAt(*source, address), fmt::format("{} ", fmt::join(parts, " ")))
        << std::hex << address;
  }
  EXPECT_GT(inlined, 200);
  EXPECT_TRUE(table.IsInlined("main.square"));
  EXPECT_FALSE(table.IsInlined("main.work"));
}

INSTANTIATE_TEST_SUITE_P(
    Linkers, GoTableTest,
    testing::Values("", "-buildmode=pie -ldflags='-linkmode=external -extldflags=-fuse-ld=lld'"));

TEST(GoTable, DamageGivesWrongAnswersAtWorst) {
  const TempDir dir;
  const std::string whole = ReadFile(BuildGo(dir, "patterns", kStrippedGo)).value();
  const std::vector<Extent> parts = TableIn(whole).value().parts();
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  for (int round = 0; round < 20; ++round) {
    std::string damaged = whole;
    for (const auto [offset, size] : parts) {
      for (std::uint64_t i = 0; i < size / 100; ++i) {
        char& byte = damaged[offset + random() % size];
        byte = static_cast<char>(byte ^ 1 << i % 7);
      }
    }
    damaged[parts.front().offset + 8 + round * 3] ^= 0x40;
    const auto table = TableIn(damaged);
    if (!table) continue;
    SymbolTable symbols;
    table->AddFunctionsTo(symbols);
    const auto source = MakeGoSourceInfo(*table, nullptr);
    for (std::size_t index = 0; index < std::min<std::size_t>(table->size(), 1500); index += 5) {
      const std::uint64_t address = (*table)[index].start + 32;
      const ScopeRange range = source->ScopeAt(address);
      EXPECT_TRUE(range.start <= address && address < range.end);
      FramesAt(*source, address);
    }
  }
}

}  // namespace
}  // namespace auxreel::test
