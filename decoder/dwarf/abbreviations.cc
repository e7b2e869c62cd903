#include "decoder/dwarf/abbreviations.h"

#include <dwarf.h>

#include <algorithm>
#include <span>

namespace auxreel::dwarf {
namespace {

// Some forms take no bytes, so without a limit an entry of one byte could take any time. Compilers
// use up to about 20.
constexpr std::uint8_t kMaxFields = 48;

Attribute AttributeOf(std::uint64_t name) {
  using enum Attribute;
  switch (name) {
    case DW_AT_name:
      return kName;
    case DW_AT_linkage_name:
    case DW_AT_MIPS_linkage_name:
      return kLinkageName;
    case DW_AT_abstract_origin:
    case DW_AT_specification:
      return kOrigin;
    case DW_AT_low_pc:
      return kLowPc;
    case DW_AT_high_pc:
      return kHighPc;
    case DW_AT_ranges:
      return kRanges;
    case DW_AT_entry_pc:
      return kEntryPc;
    case DW_AT_decl_file:
      return kDeclFile;
    case DW_AT_decl_line:
      return kDeclLine;
    case DW_AT_call_file:
      return kCallFile;
    case DW_AT_call_line:
      return kCallLine;
    case DW_AT_stmt_list:
      return kLineTable;
    case DW_AT_comp_dir:
      return kFolder;
    case DW_AT_str_offsets_base:
      return kStringOffsetsBase;
    case DW_AT_addr_base:
    case DW_AT_GNU_addr_base:
      return kAddressBase;
    case DW_AT_rnglists_base:
      return kRangeListsBase;
    case DW_AT_GNU_ranges_base:
      return kSplitRangesBase;
    case DW_AT_dwo_name:
    case DW_AT_GNU_dwo_name:
      return kSplitName;
    case DW_AT_GNU_dwo_id:
      return kSplitId;
    default:
      return kOther;
  }
}

}  // namespace

Abbreviations::Abbreviations(Cursor in, Allowance& allowance) {
  while (AddLayout(in, allowance)) {
  }
  if (!std::ranges::is_sorted(layouts_, {}, &Layout::code)) {
    std::ranges::stable_sort(layouts_, {}, &Layout::code);
  }
}

bool Abbreviations::AddLayout(Cursor& in, Allowance& allowance) {
  Layout layout{.code = in.Unsigned(), .first_field = fields_.size()};
  if (layout.code == 0) return false;
  layout.tag = in.Unsigned();
  layout.has_children = in.Byte() != 0;
  for (;; ++layout.field_count) {
    const std::uint64_t name = in.Unsigned();
    const std::uint64_t form = in.Unsigned();
    if (name == 0 && form == 0) break;
    if (layout.field_count == kMaxFields || form > UINT16_MAX) return false;
    const std::int64_t constant = form == DW_FORM_implicit_const ? in.Signed() : 0;
    fields_.push_back({static_cast<std::uint64_t>(constant), static_cast<std::uint16_t>(form),
                       AttributeOf(name)});
  }
  if (!in.ok() || !allowance.Spend(sizeof layout + layout.field_count * sizeof(Field))) {
    return false;
  }
  layouts_.push_back(layout);
  return true;
}

const Abbreviations::Layout* Abbreviations::Find(std::uint64_t code) const {
  if (code <= layouts_.size() && layouts_[code - 1].code == code) return &layouts_[code - 1];
  const auto found = std::ranges::lower_bound(layouts_, code, {}, &Layout::code);
  return found != layouts_.end() && found->code == code ? &*found : nullptr;
}

bool Abbreviations::Read(Cursor& in, const Format& format, Die& die) const {
  const std::uint64_t code = in.Unsigned();
  die.tag = 0;
  die.has_children = false;
  die.present_ = 0;
  if (code == 0) return in.ok();
  const Layout* layout = Find(code);
  if (layout == nullptr) return false;
  die.tag = layout->tag;
  die.has_children = layout->has_children;
  for (const Field& field : std::span(fields_).subspan(layout->first_field, layout->field_count)) {
    const auto index = static_cast<unsigned>(field.attribute);
    die.values_[index] = ReadForm(in, field.form, format);
    if (field.form == DW_FORM_implicit_const) die.values_[index].number = field.constant;
    die.present_ |= 1U << index;
  }
  return in.ok();
}

}  // namespace auxreel::dwarf
