// DWARF's lines and inlined calls, split units among them, and the table that a capture carries in
// their place. That table must have the calls that the DWARF has.

#include "base/file.h"
#include "decoder/program/inline_table.h"
#include "decoder/program/read_source_info.h"
#include "tests/decoder/program/fixture.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

// The input is a library, and may have its .dwp file after this.
constexpr std::string_view kPackageMark = "#package#";

std::size_t InlinedDepthOf(const SourceScope* scope) {
  std::size_t depth = 0;
  for (; scope != nullptr && scope->caller != nullptr; scope = scope->caller) ++depth;
  return depth;
}

void ExamineSource(SourceInfo& source) {
  source.ForEachLine([&](const LineRange& line) {
    AUXREEL_CHECK(line.start <= line.end);
    const auto found = source.LineAt(line.start);
    AUXREEL_CHECK(line.start == line.end || (found && found->place.line == line.place.line));
  });
  const auto table = ReadInlineTable(WriteInlineTable(source));
  AUXREEL_CHECK(table != nullptr);
  source.ForEachScope([&](const ScopeRange& range) {
    AUXREEL_CHECK(range.start < range.end && source.ScopeAt(range.end - 1).scope == range.scope);
    const SourceScope* carried = table->ScopeAt(range.start).scope;
    AUXREEL_CHECK(InlinedDepthOf(carried) == InlinedDepthOf(range.scope));
    AUXREEL_CHECK(carried == nullptr || carried->linkage_name == range.scope->linkage_name);
  });
}

}  // namespace

std::vector<std::string> Seeds() {
  constexpr std::string_view kSource = R"(
      int Other(int);
      inline int Twice(int x) { return x ? 2 * Other(x) : Other(1); }
      struct S { static int Sum(int x) { return Twice(x) + Twice(x + 1); } };
      int Outer(int x) { return S::Sum(x) + 1; })";
  const TempDir folder;
  std::vector<std::string> seeds;
  for (const std::string flags : {"-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -gz",
                                  "-gdwarf-4 -gsplit-dwarf", "-gdwarf-5 -gsplit-dwarf"}) {
    const std::string path =
        BuildLibrary(folder, "lib", kSource,
                     flags + " -O2 -Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16");
    seeds.push_back(ReadFile(path).value());
    if (flags == "-gdwarf-4 -gsplit-dwarf") {  // On gcc's DWARF 5, llvm-dwp does not end.
      Must(fmt::format("llvm-dwp-19 {}/*.dwo -o {}.dwp", folder.path(), path));
      seeds.back().append(kPackageMark).append(ReadFile(path + ".dwp").value());
    }
  }
  FakeFiles files;
  const auto source = ReadSourceInfo(MakeMemoryFile(AsBytes(seeds[0]))->get(), files, 7, "/lib");
  seeds.emplace_back(AsText(WriteInlineTable(*source)));
  return seeds;
}

void Fuzz(ByteSpan input) {
  if (const auto table = ReadInlineTable(Bytes(input.begin(), input.end()))) ExamineSource(*table);
  const std::size_t size = std::min(AsText(input).find(kPackageMark), input.size());
  FakeFiles files;
  if (size < input.size())
    files.Write("/lib.dwp", AsText(input.subspan(size + kPackageMark.size())));
  const UniqueFd file = MakeMemoryFile(input.first(size)).value();
  if (const auto source = ReadSourceInfo(file.get(), files, 7, "/lib", {.max_bytes = 4 << 20})) {
    ExamineSource(*source);
  }
}

}  // namespace auxreel::test
