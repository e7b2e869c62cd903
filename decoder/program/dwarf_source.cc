#include "decoder/program/dwarf_source.h"

#include <dwarf.h>

#include <algorithm>
#include <deque>
#include <map>
#include <ranges>
#include <unordered_map>

#include "decoder/dwarf/line_table.h"
#include "decoder/program/range_map.h"

namespace auxreel {
namespace {

using dwarf::Attribute;
using dwarf::Die;
using dwarf::LineTable;
using dwarf::Unit;

constexpr std::size_t kMaxDieDepth = 512;

// A copy refers to its abstract entry, that to its declaration, and -flto adds a step.
constexpr int kMaxOrigins = 8;

// A linker gives the code that it has dropped an address outside of this, such as 0 or -1.
AddressRange LinkedCodeOf(const ElfFile& elf) {
  AddressRange code{UINT64_MAX, 0};
  for (const ElfFile::Section& section : elf.Sections()) {
    if ((section.header.sh_flags & SHF_EXECINSTR) == 0) continue;
    code = {std::min(code.start, section.header.sh_addr),
            std::max(code.end, section.header.sh_addr + section.header.sh_size)};
  }
  return code;
}

class DwarfSource final : public SourceInfo {
 public:
  DwarfSource(const ElfFile& elf, const DwarfOrigin& origin, const SourceOptions& options)
      : files_(elf, origin, options), code_(LinkedCodeOf(elf)) {
    // .debug_aranges has this too, but clang leaves it out. Of units that claim the same code, as
    // for a template, the linker has kept the first.
    std::vector<RangeMap<Unit>::Range> layers;
    for (const Unit& unit : std::views::reverse(files_.units())) {
      for (const AddressRange& range : CodeOf(unit, unit.Root())) {
        layers.push_back({range.start, range.end, &unit});
      }
    }
    units_ = RangeMap<Unit>(layers);
    files_.NoticeIfExceeded();
  }

  [[nodiscard]] bool empty() const { return units_.ranges().empty(); }

  std::optional<LineRange> LineAt(std::uint64_t address) override {
    const Unit* unit = units_.At(address).value;
    if (unit == nullptr) return std::nullopt;
    const std::vector<LineTable::Row>& rows = RowsOf(*unit);
    const auto after = std::ranges::upper_bound(rows, address, {}, &LineTable::Row::address);
    if (after == rows.begin() || std::prev(after)->ends_sequence) return std::nullopt;
    return LineOf(*unit, *std::prev(after), *after);
  }

  ScopeRange ScopeAt(std::uint64_t address) override {
    const auto unit = units_.At(address);
    if (unit.value == nullptr) return {unit.start, unit.end};
    const auto scope = ScopesOf(*unit.value).At(address);
    return {std::max(unit.start, scope.start), std::min(unit.end, scope.end), scope.value};
  }

  void ForEachLine(const std::function<void(const LineRange&)>& visit) override {
    for (const Unit& unit : files_.units()) {
      const std::vector<LineTable::Row>& rows = RowsOf(unit);
      for (std::size_t i = 0; i + 1 < rows.size(); ++i) {
        // A row that only closes its function belongs with the code before it.
        const bool at_end = rows[i + 1].ends_sequence && rows[i + 1].address == rows[i].address;
        if (rows[i].ends_sequence || at_end || units_.At(rows[i].address).value != &unit) continue;
        visit(LineOf(unit, rows[i], rows[i + 1]));
      }
    }
  }

  void ForEachScope(const std::function<void(const ScopeRange&)>& visit) override {
    for (const auto& unit : units_.ranges()) {
      for (std::uint64_t address = unit.start; address < unit.end;) {
        const ScopeRange range = ScopeAt(address);
        if (range.scope != nullptr) visit(range);
        address = range.end;
      }
    }
  }

  [[nodiscard]] std::size_t bytes() const override { return files_.bytes(); }

 private:
  // Each part is read when it is first needed.
  struct UnitTables {
    std::optional<LineTable> lines;
    std::vector<SourceFile> files;
    std::optional<std::vector<LineTable::Row>> rows;
    std::optional<RangeMap<SourceScope>> scopes;
  };

  struct Declaration {
    std::string_view linkage_name;
    std::string_view name;
    SourcePlace place;
  };

  // Valid until the next call.
  const std::vector<AddressRange>& CodeOf(const Unit& unit, const Die& die) {
    unit.RangesOf(die, ranges_);
    std::erase_if(ranges_, [&](const AddressRange& range) {
      return range.empty() || !code_.Holds(range.start);
    });
    return ranges_;
  }

  UnitTables& WithFiles(const Unit& unit) {
    UnitTables& tables = tables_[&unit];
    if (tables.lines) return tables;
    for (LineTable::File& file : tables.lines.emplace(unit, files_.allowance()).TakeFiles()) {
      SourceFile& kept = tables.files.emplace_back(SourceFile{std::move(file.path)});
      if (file.md5.size() == sizeof *kept.md5)
        std::ranges::copy(file.md5, kept.md5.emplace().begin());
    }
    return tables;
  }

  const SourceFile* FileOf(const Unit& unit, std::uint64_t number) {
    const std::vector<SourceFile>& files = WithFiles(unit.primary()).files;
    return number < files.size() && !files[number].path.empty() ? &files[number] : nullptr;
  }

  SourcePlace PlaceOf(const Unit& unit, const dwarf::FormValue& file,
                      const dwarf::FormValue& line) {
    return {file ? FileOf(unit, file.number) : nullptr, static_cast<std::uint32_t>(line.number)};
  }

  const std::vector<LineTable::Row>& RowsOf(const Unit& unit) {
    UnitTables& tables = WithFiles(unit);
    if (!tables.rows) {
      tables.rows = tables.lines->ReadRows(code_, files_.allowance());
      files_.NoticeIfExceeded();
    }
    return *tables.rows;
  }

  LineRange LineOf(const Unit& unit, const LineTable::Row& row, const LineTable::Row& next) {
    return {row.address,
            next.address,
            {FileOf(unit, row.file), row.line},
            row.column,
            row.is_statement};
  }

  const RangeMap<SourceScope>& ScopesOf(const Unit& primary) {
    std::optional<RangeMap<SourceScope>>& scopes = tables_[&primary].scopes;
    if (scopes) return *scopes;
    const Unit& unit = files_.EntriesOf(primary);
    // Any number of skeletons may name one split unit.
    scopes = files_.allowance().Spend(unit.size() / 8) ? ReadScopes(unit) : RangeMap<SourceScope>();
    files_.NoticeIfExceeded();
    return *scopes;
  }

  RangeMap<SourceScope> ReadScopes(const Unit& unit) {
    // An inlined call follows what it is inlined into, and so lies on top.
    std::vector<RangeMap<SourceScope>::Range> layers;
    std::vector<const SourceScope*> open{nullptr};  // The scope of each entry that we are inside.
    Die die;
    for (dwarf::Cursor in = unit.Entries(); unit.Read(in, die) && open.size() < kMaxDieDepth;) {
      if (die.tag == 0 && open.size() > 1) open.pop_back();
      const SourceScope* scope = open.back();
      if (die.tag == DW_TAG_subprogram) {
        scope = AddScope(unit, die, nullptr, layers);
      } else if (die.tag == DW_TAG_inlined_subroutine && scope != nullptr) {
        scope = AddScope(unit, die, scope, layers);
      }
      if (die.has_children) open.push_back(scope);
    }
    return RangeMap<SourceScope>(layers);
  }

  // Gives `caller` if the entry has no code.
  const SourceScope* AddScope(const Unit& unit, const Die& die, const SourceScope* caller,
                              std::vector<RangeMap<SourceScope>::Range>& layers) {
    const std::vector<AddressRange>& code = CodeOf(unit, die);
    if (code.empty()) return caller;
    const Declaration declared = DeclarationOf(unit, die, kMaxOrigins);
    if (!files_.allowance().Spend(2 * sizeof(SourceScope))) return caller;
    const dwarf::FormValue entry = die[Attribute::kEntryPc];  // An address, or an offset (2.18).
    const SourceScope& scope = scopes_.emplace_back(SourceScope{
        caller, declared.linkage_name.empty() ? declared.name : declared.linkage_name,
        unit.AddressOf(entry).value_or(code.front().start + entry.number), declared.place,
        PlaceOf(unit, die[Attribute::kCallFile], die[Attribute::kCallLine])});
    for (const AddressRange& range : code) layers.push_back({range.start, range.end, &scope});
    return &scope;
  }

  // An entry takes what it does not say itself from its origin (2.13.2, 3.3.8).
  Declaration DeclarationOf(const Unit& unit, const Die& die, int steps_left) {
    Declaration own{unit.TextOf(die[Attribute::kLinkageName]), unit.TextOf(die[Attribute::kName]),
                    PlaceOf(unit, die[Attribute::kDeclFile], die[Attribute::kDeclLine])};
    if (!files_.allowance().Spend(own.linkage_name.size() + own.name.size())) return {};
    const Unit::Reference origin = unit.Follow(die[Attribute::kOrigin]);
    if (origin.unit == nullptr || steps_left == 0) return own;

    const auto [known, added] = declarations_.try_emplace(origin);
    if (added) {
      dwarf::Cursor in = origin.unit->EntriesAt(origin.offset);
      Die other;
      const bool whole = origin.unit->Read(in, other);
      const std::uint64_t passed = whole ? in.offset() - origin.offset : origin.unit->size();
      if (files_.allowance().Spend(2 * sizeof own + passed) && whole) {
        known->second = DeclarationOf(*origin.unit, other, steps_left - 1);
      }
    }
    const Declaration& base = known->second;
    if (own.linkage_name.empty()) own.linkage_name = base.linkage_name;
    if (own.name.empty()) own.name = base.name;
    if (own.place.file == nullptr) own.place.file = base.place.file;
    if (own.place.line == 0) own.place.line = base.place.line;
    return own;
  }

  DwarfFiles files_;
  const AddressRange code_;
  RangeMap<Unit> units_;
  std::unordered_map<const Unit*, UnitTables> tables_;
  std::deque<SourceScope> scopes_;
  std::map<Unit::Reference, Declaration> declarations_;
  std::vector<AddressRange> ranges_;
};

}  // namespace

std::unique_ptr<SourceInfo> ReadDwarfSource(const ElfFile& elf, const DwarfOrigin& origin,
                                            const SourceOptions& options) {
  auto source = std::make_unique<DwarfSource>(elf, origin, options);
  return source->empty() ? nullptr : std::move(source);
}

}  // namespace auxreel
