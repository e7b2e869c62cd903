// The units of a file's .debug_info, and what their attributes refer to. Owned by one thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "base/address_range.h"
#include "decoder/dwarf/abbreviations.h"

namespace auxreel::dwarf {

// Unpacked. They must outlive all that is read from them.
struct Sections {
  ByteSpan info;
  ByteSpan abbrev;
  ByteSpan str;
  ByteSpan line_str;
  ByteSpan str_offsets;
  ByteSpan addr;
  ByteSpan ranges;
  ByteSpan rnglists;
  ByteSpan line;
  ByteSpan cu_index;
  bool big_endian = false;

  [[nodiscard]] Cursor At(ByteSpan section, std::uint64_t offset) const {
    return Cursor(section, big_endian, offset);
  }
};

class UnitList;

class Unit {
 public:
  static constexpr std::size_t kMaxTextLength = 16 << 10;  // Longer strings are cut.

  // Where an entry is.
  struct Reference {
    const Unit* unit = nullptr;  // Null if it leads nowhere.
    std::uint64_t offset = 0;    // In the unit.
    friend auto operator<=>(const Reference&, const Reference&) = default;
  };

  // Reads entries in the order of the file, from the unit's own or from the one at `offset`.
  [[nodiscard]] Cursor Entries() const { return EntriesAt(root_offset_); }
  [[nodiscard]] Cursor EntriesAt(std::uint64_t offset) const;
  bool Read(Cursor& entries, Die& die) const { return abbreviations_->Read(entries, format_, die); }
  [[nodiscard]] Die Root() const;

  // These are empty if the value is missing, damaged, or of another class.
  [[nodiscard]] std::string_view TextOf(const FormValue& value) const;
  [[nodiscard]] std::optional<std::uint64_t> AddressOf(const FormValue& value) const;
  [[nodiscard]] Reference Follow(const FormValue& value) const;

  // Replaces `ranges` with the code of an entry, in the order in which it is listed (2.17).
  void RangesOf(const Die& die, std::vector<AddressRange>& ranges) const;

  // With -gsplit-dwarf, the program has only a skeleton of each unit. The entries are in another
  // file, in a unit with the same id, which needs the skeleton for addresses and lines (3.1.3).
  [[nodiscard]] std::optional<std::uint64_t> split_id() const { return split_id_; }
  void JoinSkeleton(const Unit& skeleton);

  // The unit that has this one's line table: itself, or its skeleton.
  [[nodiscard]] const Unit& primary() const { return skeleton_ != nullptr ? *skeleton_ : *this; }

  [[nodiscard]] const Sections& sections() const;
  [[nodiscard]] const Format& format() const { return format_; }
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }

 private:
  friend class UnitList;

  void ReadBases();
  [[nodiscard]] std::optional<std::uint64_t> AddressAt(std::uint64_t index) const;
  void ReadOldRanges(std::uint64_t offset, std::vector<AddressRange>& ranges) const;
  void ReadRangeList(const FormValue& list, std::vector<AddressRange>& ranges) const;

  const UnitList* list_ = nullptr;
  const Abbreviations* abbreviations_ = nullptr;
  const Unit* skeleton_ = nullptr;
  ByteSpan bytes_;  // With the header.
  std::uint64_t offset_ = 0;
  std::uint64_t root_offset_ = 0;
  Format format_;
  std::optional<std::uint64_t> split_id_;

  std::uint64_t base_address_ = 0;
  std::uint64_t address_base_ = 0;
  std::uint64_t string_offsets_base_ = 0;
  std::uint64_t ranges_base_ = 0;
};

class UnitList {
 public:
  // `common` has the entries and strings that dwz has moved out of several files (7.3.6). Units
  // that only describe a type are left out.
  UnitList(const Sections& sections, const UnitList* common, Allowance& allowance);
  UnitList(const UnitList&) = delete;
  UnitList& operator=(const UnitList&) = delete;

  [[nodiscard]] std::deque<Unit>& units() { return units_; }

 private:
  friend class Unit;

  bool ReadHeader(Unit& unit);
  [[nodiscard]] Unit::Reference Find(std::uint64_t offset) const;

  const Sections sections_;
  const UnitList* const common_;
  Allowance& allowance_;
  std::map<std::uint64_t, Abbreviations> abbreviations_;  // By offset.
  std::deque<Unit> units_;
};

// The units that a .dwp file holds, by their ids: for each, its own part of every section (7.3.5).
std::map<std::uint64_t, Sections> ReadPackageIndex(const Sections& package, Allowance& allowance);

}  // namespace auxreel::dwarf
