#include "decoder/program/inline_table.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <utility>
#include <vector>

#include "decoder/dwarf/cursor.h"
#include "decoder/program/range_map.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxInliningDepth = 512;
constexpr std::uint64_t kWholeTableFlag = 1;

void AppendLeb128(Bytes& out, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7) out.push_back(static_cast<std::byte>(number | 0x80));
  out.push_back(static_cast<std::byte>(number));
}

class InlineTableWriter {
 public:
  // Ranges come by address.
  void Add(const ScopeRange& range) {
    AppendLeb128(ranges_, range.start - std::exchange(last_end_, range.end));
    AppendLeb128(ranges_, range.end - range.start);
    AppendLeb128(ranges_, NumberOf(*range.scope));
  }

  [[nodiscard]] Bytes Finish() const {
    Bytes table;
    for (const Bytes* part : {&names_, &calls_, &ranges_}) {
      AppendLeb128(table, part->size());
      Append(table, *part);
    }
    return table;
  }

 private:
  // From 1. Zero stands for a function.
  std::uint64_t NumberOf(const SourceScope& scope) {
    if (scope.caller == nullptr) return 0;
    if (const auto known = numbers_.find(&scope); known != numbers_.end()) return known->second;
    const std::uint64_t caller = NumberOf(*scope.caller);
    const auto [name, added] = name_numbers_.try_emplace(scope.linkage_name, name_numbers_.size());
    if (added) AppendCString(names_, scope.linkage_name.substr(0, scope.linkage_name.find('\0')));
    const std::uint64_t number = numbers_.size() + 1;
    AppendLeb128(calls_, caller == 0 ? 0 : number - caller);
    AppendLeb128(calls_, name->second);
    return numbers_[&scope] = number;
  }

  Bytes names_;
  Bytes calls_;
  Bytes ranges_;
  std::uint64_t last_end_ = 0;
  std::unordered_map<std::string_view, std::uint64_t> name_numbers_;
  std::unordered_map<const SourceScope*, std::uint64_t> numbers_;
};

class InlineTable final : public SourceInfo {
 public:
  explicit InlineTable(Bytes table) : table_(std::move(table)) {}

  // False if it is damaged.
  bool Read() {
    dwarf::Cursor parts(table_);
    std::vector<std::string_view> names;
    for (dwarf::Cursor in(parts.Take(parts.Unsigned())); !in.rest().empty();) {
      names.push_back(in.TakeCString());
    }
    std::vector<std::size_t> depths{0};
    for (dwarf::Cursor in(parts.Take(parts.Unsigned())); !in.rest().empty();) {
      const std::uint64_t back = in.Unsigned();
      const std::uint64_t name = in.Unsigned();
      if (back >= scopes_.size() || name >= names.size()) return false;
      const std::size_t caller = back == 0 ? 0 : scopes_.size() - back;
      if (depths.emplace_back(depths[caller] + 1) > kMaxInliningDepth) return false;
      scopes_.push_back({&scopes_[caller], names[name]});
    }
    std::vector<RangeMap<SourceScope>::Range> layers;
    std::uint64_t end = 0;
    for (dwarf::Cursor in(parts.Take(parts.Unsigned())); !in.rest().empty();) {
      const std::uint64_t start = end + in.Unsigned();
      end = start + in.Unsigned();
      const std::uint64_t call = in.Unsigned();
      if (call == 0 || call >= scopes_.size() || end <= start) return false;
      layers.push_back({start, end, &scopes_[call]});
    }
    code_ = RangeMap<SourceScope>(layers);
    return parts.ok();
  }

  std::optional<LineRange> LineAt(std::uint64_t /*address*/) override { return std::nullopt; }
  void ForEachLine(const std::function<void(const LineRange&)>& /*visit*/) override {}

  ScopeRange ScopeAt(std::uint64_t address) override {
    const auto [start, end, scope] = code_.At(address);
    return {start, end, scope};
  }

  void ForEachScope(const std::function<void(const ScopeRange&)>& visit) override {
    for (const auto& [start, end, scope] : code_.ranges()) visit({start, end, scope});
  }

  [[nodiscard]] std::size_t bytes() const override {
    return table_.size() + scopes_.size() * sizeof(SourceScope) +
           code_.ranges().size() * sizeof(ScopeRange);
  }

 private:
  const Bytes table_;
  std::deque<SourceScope> scopes_{SourceScope()};  // The first stands for every function.
  RangeMap<SourceScope> code_;
};

}  // namespace

Bytes WriteInlineTable(SourceInfo& source) {
  std::vector<ScopeRange> ranges;
  source.ForEachScope([&](const ScopeRange& range) {
    if (range.scope->caller != nullptr && range.start < range.end) ranges.push_back(range);
  });
  std::ranges::sort(ranges, {}, &ScopeRange::start);
  InlineTableWriter writer;
  for (const ScopeRange& range : ranges) writer.Add(range);
  return writer.Finish();
}

void MarkAsWhole(Bytes& table) { AppendLeb128(table, kWholeTableFlag); }

bool IsMarkedAsWhole(ByteSpan table) {
  dwarf::Cursor in(table);
  for (int part = 0; part < 3; ++part) in.Take(in.Unsigned());
  return (in.Unsigned() & kWholeTableFlag) != 0 && in.ok();
}

std::unique_ptr<SourceInfo> ReadInlineTable(Bytes table) {
  auto source = std::make_unique<InlineTable>(std::move(table));
  return source->Read() ? std::move(source) : nullptr;
}

}  // namespace auxreel
