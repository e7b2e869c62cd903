#include "decoder/program/go_source_info.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

namespace auxreel {
namespace {

class GoSourceInfo final : public SourceInfo {
 public:
  GoSourceInfo(GoTable table, std::unique_ptr<SourceInfo> others)
      : table_(std::move(table)), others_(std::move(others)) {}

  std::optional<LineRange> LineAt(std::uint64_t address) override {
    const auto function = table_.Find(address);
    if (!function) return others_ ? others_->LineAt(address) : std::nullopt;
    return LineIn(DetailsOf(*function), address);
  }

  ScopeRange ScopeAt(std::uint64_t address) override {
    if (const auto function = table_.Find(address)) return ScopeIn(DetailsOf(*function), address);
    ScopeRange range = others_ ? others_->ScopeAt(address) : ScopeRange{0, UINT64_MAX};
    const std::uint64_t first = table_[0].start;
    const std::uint64_t last = table_[table_.size() - 1].end;
    if (address < first) {
      range.end = std::min(range.end, first);
    } else if (address >= last) {
      range.start = std::max(range.start, last);
    } else {
      range = {address, address + 1};
    }
    return range;
  }

  void ForEachLine(const std::function<void(const LineRange&)>& visit) override {
    for (std::size_t index = 0; index < table_.size(); ++index) {
      const Details details = ReadDetails(table_[index]);
      for (auto line = LineIn(details, details.function.start); line;
           line = LineIn(details, line->end)) {
        visit(*line);
      }
    }
    if (!others_) return;
    others_->ForEachLine([&](const LineRange& line) {
      if (!table_.Find(line.start)) visit(line);
    });
  }

  void ForEachScope(const std::function<void(const ScopeRange&)>& visit) override {
    for (std::size_t index = 0; index < table_.size(); ++index) {
      Details& details = DetailsOf(table_[index]);
      for (std::uint64_t at = details.function.start; at < details.function.end;) {
        const ScopeRange range = ScopeIn(details, at);
        visit(range);
        at = range.end;
      }
    }
    if (!others_) return;
    others_->ForEachScope([&](const ScopeRange& range) {
      if (!table_.Find(range.start)) visit(range);
    });
  }

  // Once they are all unpacked, the columns take a few times the room of the table.
  [[nodiscard]] std::size_t bytes() const override {
    return 4 * table_.bytes() + (others_ ? others_->bytes() : 0);
  }

 private:
  using Steps = std::vector<GoTable::Step>;

  static constexpr int kMaxInlining = 256;

  struct Details {
    GoTable::Function function;
    Steps files;
    Steps lines;
    Steps calls;
    std::map<std::int32_t, SourceScope> scopes;  // By inlined call; the function's own is -1.
  };

  [[nodiscard]] Details ReadDetails(const GoTable::Function& function) const {
    using enum GoTable::Column;
    return {function, table_.Steps(function, kFile), table_.Steps(function, kLine),
            table_.Steps(function, kInlinedCall)};
  }

  Details& DetailsOf(const GoTable::Function& function) {
    const auto [found, added] = details_.try_emplace({function.start, function.end});
    if (added) found->second = ReadDetails(function);
    return found->second;
  }

  static std::uint64_t StartOf(const Details& details, const Steps& steps,
                               const GoTable::Step* step) {
    return step == steps.data() ? details.function.start : (step - 1)->end;
  }

  const SourceFile* FileOf(const Details& details, std::int32_t number) {
    const std::string_view path = table_.FileName(details.function, number);
    if (path.empty()) return nullptr;
    const auto [found, added] = files_.try_emplace(path);
    if (added) found->second.path = path;
    return &found->second;
  }

  std::optional<LineRange> LineIn(const Details& details, std::uint64_t address) {
    const GoTable::Step* file = StepAt(details.files, address);
    const GoTable::Step* line = StepAt(details.lines, address);
    if (file == nullptr || line == nullptr) return std::nullopt;
    return LineRange{
        std::max(StartOf(details, details.files, file), StartOf(details, details.lines, line)),
        std::min(file->end, line->end),
        {FileOf(details, file->value), static_cast<std::uint32_t>(std::max(line->value, 0))}};
  }

  SourcePlace PlaceIn(const Details& details, std::uint64_t address) {
    return LineIn(details, address).value_or(LineRange()).place;
  }

  ScopeRange ScopeIn(Details& details, std::uint64_t address) {
    const Steps& calls = details.calls;
    const GoTable::Step* step = StepAt(calls, address);
    if (step == nullptr) {
      return {calls.empty() ? details.function.start : calls.back().end, details.function.end,
              ScopeOf(details, -1, 0)};
    }
    return {StartOf(details, calls, step), step->end, ScopeOf(details, step->value, 0)};
  }

  // The table has no link from a call to its caller but the address of its site.
  const SourceScope* ScopeOf(Details& details, std::int32_t index, int depth) {
    if (const auto known = details.scopes.find(index); known != details.scopes.end()) {
      return &known->second;
    }
    const GoTable::Function& function = details.function;
    SourceScope scope{.linkage_name = function.name, .entry = function.start};
    std::uint32_t first_line = table_.FirstLineOf(function);
    if (index != -1) {
      const auto call = table_.InlinedCallOf(function, index);
      if (!call || depth == kMaxInlining) return ScopeOf(details, -1, 0);
      const GoTable::Step* outer = StepAt(details.calls, call->site);
      const auto first = std::ranges::find(details.calls, index, &GoTable::Step::value);
      scope = {.caller = ScopeOf(details, outer != nullptr ? outer->value : -1, depth + 1),
               .linkage_name = call->name,
               .entry = StartOf(details, details.calls, &*first),
               .call = PlaceIn(details, call->site)};
      first_line = call->first_line;
    }
    scope.declared = PlaceIn(details, scope.entry);
    if (first_line != 0) scope.declared.line = first_line;
    return &details.scopes.try_emplace(index, scope).first->second;
  }

  const GoTable table_;
  const std::unique_ptr<SourceInfo> others_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Details> details_;  // By start and end.
  std::unordered_map<std::string_view, SourceFile> files_;
};

}  // namespace

std::unique_ptr<SourceInfo> MakeGoSourceInfo(GoTable table, std::unique_ptr<SourceInfo> others) {
  return std::make_unique<GoSourceInfo>(std::move(table), std::move(others));
}

}  // namespace auxreel
