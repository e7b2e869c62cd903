#include "decoder/analysis/lines/line_coverage.h"

#include <algorithm>
#include <set>

#include "base/escape.h"
#include "base/units.h"
#include "decoder/resolve/source_lines.h"

namespace auxreel {
namespace {

// Covers the lines of one program.
class ProgramCoverage {
 public:
  ProgramCoverage(const CountedCode& code, const ImageSource& source)
      : code_(code), info_(*source.info), segments_(source.segments), ran_(code.Instructions()) {}

  // False if it has no lines.
  bool AddTo(std::map<std::string, FileCoverage>& files) {
    std::vector<LineRange> rows;
    info_.ForEachLine([&](const LineRange& row) {
      if (row.place.file != nullptr && row.place.line != 0) rows.push_back(row);
    });
    std::ranges::sort(rows, {}, [](const LineRange& row) { return std::pair(row.start, row.end); });
    for (const LineRange& row : rows) AddRow(row, files[row.place.file->path]);
    for (const auto& [place, line] : lines_) {
      std::uint64_t count = 0;
      for (const auto& [scope, copy] : line.copies) count += copy.count;
      // An instruction may be moved up past a test, so only a statement's start shows that it ran.
      const bool skipped = line.statement == std::uint64_t{0} && !line.branched;
      place.first->lines[place.second] += skipped ? 0 : std::max(count, line.statement.value_or(0));
    }
    if (!rows.empty()) AddFunctions(files);
    return !rows.empty();
  }

  // The first source that is not as it was built, and how many there are.
  [[nodiscard]] std::optional<std::string> CheckSources(const SourceSearch& search,
                                                        std::optional<FileDate> built) const {
    std::vector<std::string> faults;
    for (const auto& [path, source] : sources_) {
      const auto text = ReadSource(*source.file, search, built, source.tokens);
      if (!text) faults.push_back(TerminalText(path));
    }
    if (faults.empty()) return std::nullopt;
    return fmt::format(
        "{} of {}, such as {}, may have changed since the build or cannot be read. The counts are "
        "by the old line numbers.",
        Counted(faults.size(), "source"), TerminalText(code_.image().name()), faults.front());
  }

 private:
  // Of a line, in one copy of its function.
  struct Copy {
    std::uint64_t count = 0;
    std::uint32_t branches = 0;
  };
  struct Line {
    std::optional<std::uint64_t> statement;  // The most that a start of one has run.
    bool branched = false;
    std::map<const SourceScope*, Copy> copies;
  };
  struct Source {
    const SourceFile* file = nullptr;
    std::vector<TokenPosition> tokens;
  };

  void AddRow(const LineRange& row, FileCoverage& file) {
    const auto offset = segments_.OffsetOf(row.start);
    if (!offset) return;
    Source& source = sources_[row.place.file->path];
    source.file = row.place.file;
    source.tokens.push_back({row.place.line, row.column});
    Line& line = lines_[{&file, row.place.line}];
    if (row.is_statement)
      line.statement = std::max(line.statement.value_or(0), CountAt(ran_, *offset));
    if (row.end <= row.start) return;

    Copy& copy = line.copies[info_.ScopeAt(row.start).scope];
    for (std::uint64_t at = *offset; at - *offset < row.end - row.start;) {
      const CountedInstruction instruction = code_.InstructionAt(at);
      if (instruction.shape.first_length == 0) break;
      const std::uint64_t count = CountAt(ran_, at);
      copy.count = std::max(copy.count, count);
      if (instruction.conditional()) {
        FileCoverage::BranchRuns& branch = file.branches[{row.place.line, copy.branches++}];
        branch.runs += count;
        branch.taken += std::min(count, SumOf(code_.EdgesFrom(at, at + 1)));
        line.branched |= count > 0;
      }
      at = instruction.end();
    }
  }

  void AddFunctions(std::map<std::string, FileCoverage>& files) {
    std::set<const SourceScope*> scopes;
    info_.ForEachScope([&](const ScopeRange& range) {
      for (auto* scope = range.scope; scope != nullptr && scopes.insert(scope).second;) {
        scope = scope->caller;
      }
    });
    // A loop may begin at a function's first instruction.
    std::map<std::uint64_t, std::vector<const TakenEdge*>> jumps_back;
    for (const TakenEdge& edge : code_.edges()) {
      if (!edge.call && edge.target == &code_ && edge.to <= edge.from)
        jumps_back[edge.to].push_back(&edge);
    }
    std::map<std::pair<FileCoverage*, std::uint32_t>, std::uint64_t> first_lines;
    for (const SourceScope* scope : scopes) {
      const auto entry = segments_.OffsetOf(scope->entry);
      const auto [declared_in, line] = scope->declared;
      if (!entry || declared_in == nullptr || line == 0 || scope->linkage_name.empty()) continue;
      std::uint64_t calls = CountAt(ran_, *entry);
      for (const TakenEdge* edge : jumps_back[*entry]) {
        if (IsWithin(code_.AddressOf(edge->from), scope)) calls -= std::min(calls, edge->count);
      }
      FileCoverage& file = files[declared_in->path];
      FileCoverage::FunctionRuns& function = file.functions[std::string(scope->linkage_name)];
      function = {line, function.calls + calls};
      first_lines[{&file, line}] += calls;
    }
    // gcov counts a call on the line of the function's name, which may have no code.
    for (const auto& [place, calls] : first_lines) {
      if (!lines_.contains(place)) place.first->lines[place.second] += calls;
    }
  }

  bool IsWithin(std::uint64_t address, const SourceScope* wanted) {
    const SourceScope* scope = info_.ScopeAt(address).scope;
    while (scope != nullptr && scope != wanted) scope = scope->caller;
    return scope != nullptr;
  }

  const CountedCode& code_;
  SourceInfo& info_;
  const LoadSegments& segments_;
  const std::vector<CountedInstruction> ran_;
  std::map<std::pair<FileCoverage*, std::uint32_t>, Line> lines_;
  std::map<std::string_view, Source> sources_;
};

}  // namespace

void CoverLines(std::span<const CountedCode* const> programs, const TaskTable& tasks,
                const SourceSearch& search, LineCoverage& coverage) {
  SourceLines lines(tasks);
  for (const CountedCode* code : programs) {
    const ImageSource& source = lines.Of(code->image());
    const std::string name = TerminalText(code->image().name());
    std::optional<ProgramCoverage> program;
    if (!source.info || !program.emplace(*code, source).AddTo(coverage.files)) {
      coverage.notices.insert(fmt::format(
          "{} is left out. Lines need a build with -g, and the program itself or its debug file.",
          name));
      continue;
    }
    if (auto notice =
            program->CheckSources(search, BuiltBy(tasks.images(), code->image(), search))) {
      coverage.notices.insert(*std::move(notice));
    }
  }
}

}  // namespace auxreel
