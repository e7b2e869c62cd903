#include "decoder/dwarf/unit.h"

#include <dwarf.h>

#include <algorithm>

namespace auxreel::dwarf {
namespace {

std::string_view StringAt(ByteSpan section, std::uint64_t offset) {
  if (offset >= section.size()) return {};
  const std::string_view text = AsText(section).substr(offset, Unit::kMaxTextLength);
  return text.substr(0, text.find('\0'));
}

// One of a table of numbers.
std::optional<std::uint64_t> ItemAt(Cursor table, std::uint64_t index, std::uint8_t size) {
  table.Take(index, size);
  const std::uint64_t item = table.Fixed(size);
  return table.ok() ? std::optional(item) : std::nullopt;
}

// The section that a column of a package's index is for. Before version 5, 8 stood for macros.
ByteSpan* ColumnOf(Sections& sections, std::uint32_t id, bool version_5) {
  if (id == DW_SECT_INFO) return &sections.info;
  if (id == DW_SECT_ABBREV) return &sections.abbrev;
  if (id == DW_SECT_STR_OFFSETS) return &sections.str_offsets;
  return id == DW_SECT_RNGLISTS && version_5 ? &sections.rnglists : nullptr;
}

}  // namespace

const Sections& Unit::sections() const { return list_->sections_; }

Cursor Unit::EntriesAt(std::uint64_t offset) const { return sections().At(bytes_, offset); }

Die Unit::Root() const {
  Cursor entries = Entries();
  Die root;
  return Read(entries, root) ? root : Die();
}

void Unit::ReadBases() {
  const Die root = Root();
  address_base_ = root[Attribute::kAddressBase].number;
  string_offsets_base_ = root[Attribute::kStringOffsetsBase].number;
  ranges_base_ = root[Attribute::kRangeListsBase].number;
  base_address_ = AddressOf(root[Attribute::kLowPc]).value_or(0);
  if (const FormValue id = root[Attribute::kSplitId]) split_id_ = id.number;
}

void Unit::JoinSkeleton(const Unit& skeleton) {
  skeleton_ = &skeleton;
  base_address_ = skeleton.base_address_;
  if (format_.version < 5) {
    ranges_base_ = skeleton.Root()[Attribute::kSplitRangesBase].number;
    return;
  }
  // Its tables begin right after their headers (7.26, 7.28).
  const std::uint64_t length_size = format_.offset_size == 8 ? 12 : 4;
  string_offsets_base_ = length_size + 4;
  ranges_base_ = length_size + 8;
}

std::string_view Unit::TextOf(const FormValue& value) const {
  const Sections& own = sections();
  switch (value.form) {
    case DW_FORM_string:
      return AsText({value.data, std::min(value.number, kMaxTextLength)});
    case DW_FORM_strp:
      return StringAt(own.str, value.number);
    case DW_FORM_line_strp:
      return StringAt(own.line_str, value.number);
    case DW_FORM_strp_sup:
    case DW_FORM_GNU_strp_alt:
      if (list_->common_ == nullptr) return {};
      return StringAt(list_->common_->sections_.str, value.number);
    case DW_FORM_strx:
    case DW_FORM_strx1:
    case DW_FORM_strx2:
    case DW_FORM_strx3:
    case DW_FORM_strx4:
    case DW_FORM_GNU_str_index: {
      const Cursor offsets = own.At(own.str_offsets, string_offsets_base_);
      return StringAt(own.str,
                      ItemAt(offsets, value.number, format_.offset_size).value_or(UINT64_MAX));
    }
    default:
      return {};
  }
}

std::optional<std::uint64_t> Unit::AddressAt(std::uint64_t index) const {
  const Sections& linked = primary().sections();
  return ItemAt(linked.At(linked.addr, primary().address_base_), index, format_.address_size);
}

std::optional<std::uint64_t> Unit::AddressOf(const FormValue& value) const {
  switch (value.form) {
    case DW_FORM_addr:
      return value.number;
    case DW_FORM_addrx:
    case DW_FORM_addrx1:
    case DW_FORM_addrx2:
    case DW_FORM_addrx3:
    case DW_FORM_addrx4:
    case DW_FORM_GNU_addr_index:
      return AddressAt(value.number);
    default:
      return std::nullopt;
  }
}

Unit::Reference Unit::Follow(const FormValue& value) const {
  switch (value.form) {
    case DW_FORM_ref1:
    case DW_FORM_ref2:
    case DW_FORM_ref4:
    case DW_FORM_ref8:
    case DW_FORM_ref_udata:
      return {this, value.number};
    case DW_FORM_ref_addr:
      return list_->Find(value.number);
    case DW_FORM_ref_sup4:
    case DW_FORM_ref_sup8:
    case DW_FORM_GNU_ref_alt:
      return list_->common_ != nullptr ? list_->common_->Find(value.number) : Reference{};
    default:
      return {};
  }
}

void Unit::RangesOf(const Die& die, std::vector<AddressRange>& ranges) const {
  ranges.clear();
  const FormValue high = die[Attribute::kHighPc];
  if (const auto low = high ? AddressOf(die[Attribute::kLowPc]) : std::nullopt) {
    // Since DWARF 4, the end may be given as a size.
    ranges.push_back({*low, AddressOf(high).value_or(*low + high.number)});
  } else if (const FormValue list = die[Attribute::kRanges]; list && format_.version >= 5) {
    ReadRangeList(list, ranges);
  } else if (list) {
    ReadOldRanges(ranges_base_ + list.number, ranges);
  }
}

// DWARF 4, 2.17.3.
void Unit::ReadOldRanges(std::uint64_t offset, std::vector<AddressRange>& ranges) const {
  const Sections& linked = primary().sections();
  const std::uint64_t selects_base = format_.address_size == 4 ? UINT32_MAX : UINT64_MAX;
  std::uint64_t base = base_address_;
  for (Cursor in = linked.At(linked.ranges, offset);
       list_->allowance_.Spend(2 * sizeof(AddressRange));) {
    const std::uint64_t start = in.Fixed(format_.address_size);
    const std::uint64_t end = in.Fixed(format_.address_size);
    if (!in.ok() || (start == 0 && end == 0)) return;
    if (start == selects_base) {
      base = end;
    } else {
      ranges.push_back({base + start, base + end});
    }
  }
}

// 2.17.3.
void Unit::ReadRangeList(const FormValue& list, std::vector<AddressRange>& ranges) const {
  const Sections& own = sections();
  std::uint64_t offset = list.number;
  if (list.form == DW_FORM_rnglistx) {
    const auto item = ItemAt(own.At(own.rnglists, ranges_base_), offset, format_.offset_size);
    if (!item) return;
    offset = ranges_base_ + *item;
  }
  Cursor in = own.At(own.rnglists, offset);
  const auto address = [&] { return in.Fixed(format_.address_size); };
  const auto indexed = [&] { return AddressAt(in.Unsigned()).value_or(0); };
  std::uint64_t base = base_address_;
  while (list_->allowance_.Spend(2 * sizeof(AddressRange))) {
    const std::uint8_t kind = in.Byte();
    AddressRange range;
    if (kind == DW_RLE_base_address || kind == DW_RLE_base_addressx) {
      base = kind == DW_RLE_base_address ? address() : indexed();
    } else if (kind == DW_RLE_offset_pair) {
      range = {base + in.Unsigned(), base + in.Unsigned()};
    } else if (kind == DW_RLE_start_end) {
      range = {address(), address()};
    } else if (kind == DW_RLE_startx_endx) {
      range = {indexed(), indexed()};
    } else if (kind == DW_RLE_start_length || kind == DW_RLE_startx_length) {
      range.start = kind == DW_RLE_start_length ? address() : indexed();
      range.end = range.start + in.Unsigned();
    } else {
      return;
    }
    if (in.ok() && range.start < range.end) ranges.push_back(range);
  }
}

UnitList::UnitList(const Sections& sections, const UnitList* common, Allowance& allowance)
    : sections_(sections), common_(common), allowance_(allowance) {
  for (Cursor in = sections.At(sections.info, 0); !in.rest().empty();) {
    Unit unit;
    unit.list_ = this;
    unit.offset_ = in.offset();
    if (in.TakeContribution().body.empty() || !allowance.Spend(sizeof unit)) return;
    unit.bytes_ = sections.info.subspan(unit.offset_, in.offset() - unit.offset_);
    if (ReadHeader(unit)) units_.emplace_back(unit).ReadBases();
  }
}

// 7.5.1.
bool UnitList::ReadHeader(Unit& unit) {
  Format& format = unit.format_;
  format.offset_size = unit.EntriesAt(0).TakeContribution().offset_size;
  Cursor in = unit.EntriesAt(format.offset_size == 8 ? 12 : 4);
  format.version = in.Read<std::uint16_t>();
  const bool modern = format.version >= 5;
  const std::uint8_t type = modern ? in.Byte() : std::uint8_t{DW_UT_compile};
  if (modern) format.address_size = in.Byte();
  const std::uint64_t table = in.Fixed(format.offset_size);
  if (!modern) format.address_size = in.Byte();
  if (type == DW_UT_skeleton || type == DW_UT_split_compile) {
    unit.split_id_ = in.Read<std::uint64_t>();
  } else if (type != DW_UT_compile && type != DW_UT_partial) {
    return false;
  }
  if (!in.ok() || format.version < 2 || format.version > 5) return false;
  unit.root_offset_ = in.offset();
  unit.abbreviations_ =
      &abbreviations_.try_emplace(table, sections_.At(sections_.abbrev, table), allowance_)
           .first->second;
  return true;
}

Unit::Reference UnitList::Find(std::uint64_t offset) const {
  const auto after = std::ranges::upper_bound(units_, offset, {}, &Unit::offset_);
  if (after == units_.begin()) return {};
  const Unit& unit = *std::prev(after);
  return {&unit, offset - unit.offset_};
}

std::map<std::uint64_t, Sections> ReadPackageIndex(const Sections& package, Allowance& allowance) {
  constexpr std::uint32_t kMaxColumns = 16;
  Cursor in = package.At(package.cu_index, 0);
  const bool version_5 = in.Read<std::uint16_t>() == 5;
  in.Skip(2);
  const std::uint64_t columns = in.Read<std::uint32_t>();
  const std::uint64_t rows = in.Read<std::uint32_t>();
  const std::uint64_t slots = in.Read<std::uint32_t>();
  Cursor ids = package.At(in.Take(slots, 8), 0);
  Cursor rows_of_slots = package.At(in.Take(slots, 4), 0);
  const ByteSpan headings = in.Take(columns, 4);
  const ByteSpan offsets = in.Take(rows * columns, 4);
  const ByteSpan sizes = in.Take(rows * columns, 4);

  std::map<std::uint64_t, Sections> units;
  while (in.ok() && columns <= kMaxColumns && !ids.rest().empty()) {
    const auto id = ids.Read<std::uint64_t>();
    const std::uint64_t row = rows_of_slots.Read<std::uint32_t>();  // From 1.
    if (row == 0 || row > rows || !allowance.Spend(2 * sizeof(Sections))) continue;
    Sections& unit = units[id] = package;
    for (std::uint64_t column = 0; column < columns; ++column) {
      const auto cell = [&](ByteSpan table, std::uint64_t index) {
        return package.At(table, 4 * (index * columns + column)).Read<std::uint32_t>();
      };
      if (ByteSpan* section = ColumnOf(unit, cell(headings, 0), version_5)) {
        *section = package.At(*section, cell(offsets, row - 1)).Take(cell(sizes, row - 1));
      }
    }
  }
  return units;
}

}  // namespace auxreel::dwarf
