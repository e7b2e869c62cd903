// The entries of .debug_info, and the tables that say how each is laid out (7.5.3).
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "decoder/dwarf/allowance.h"
#include "decoder/dwarf/form.h"

namespace auxreel::dwarf {

// The attributes that we use. All others are passed over.
enum class Attribute : std::uint8_t {
  kName,
  kLinkageName,
  kOrigin,  // The entry that this one is a copy or the definition of.
  kLowPc,
  kHighPc,
  kRanges,
  kEntryPc,
  kDeclFile,
  kDeclLine,
  kCallFile,
  kCallLine,
  kLineTable,
  kFolder,
  kStringOffsetsBase,
  kAddressBase,
  kRangeListsBase,
  kSplitRangesBase,
  kSplitName,
  kSplitId,
  kOther,
};

// A debugging information entry.
class Die {
 public:
  [[nodiscard]] FormValue operator[](Attribute attribute) const {
    const auto index = static_cast<unsigned>(attribute);
    return (present_ >> index & 1) != 0 ? values_[index] : FormValue{};
  }

  std::uint64_t tag = 0;  // Zero for the entry that ends a list of children.
  bool has_children = false;

 private:
  friend class Abbreviations;

  std::uint32_t present_ = 0;
  std::array<FormValue, static_cast<std::size_t>(Attribute::kOther) + 1> values_;
};

class Abbreviations {
 public:
  // Reads one table, as far as it is whole.
  Abbreviations(Cursor in, Allowance& allowance);

  // Reads the next entry. False at the end, and where it is damaged.
  bool Read(Cursor& in, const Format& format, Die& die) const;

 private:
  struct Field {
    std::uint64_t constant = 0;
    std::uint16_t form = 0;
    Attribute attribute = Attribute::kOther;
  };

  struct Layout {
    std::uint64_t code = 0;
    std::uint64_t tag = 0;
    std::size_t first_field = 0;
    std::uint8_t field_count = 0;
    bool has_children = false;
  };

  bool AddLayout(Cursor& in, Allowance& allowance);
  [[nodiscard]] const Layout* Find(std::uint64_t code) const;

  std::vector<Layout> layouts_;  // By code.
  std::vector<Field> fields_;
};

}  // namespace auxreel::dwarf
