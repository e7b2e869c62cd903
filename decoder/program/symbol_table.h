#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/address_range.h"

namespace auxreel {

// Named ranges of addresses. Filled with Add(), and searched after Finish(). Any thread may then
// search.
class SymbolTable {
 public:
  static constexpr std::size_t kMaxNameLength = 16 << 10;  // Longer names are cut.

  enum class Binding : std::uint8_t { kWeak, kLocal, kGlobal };
  enum class Type : std::uint8_t { kFunction, kIndirectFunction, kData };

  struct Entry {
    std::uint64_t start = 0;
    std::uint64_t size = 0;  // In Add(), 0 means up to the next symbol.
    Binding binding = Binding::kGlobal;
    Type type = Type::kFunction;
    std::uint32_t name = 0;       // Where it starts in the table's text.
    std::uint32_t enclosing = 0;  // How many entries back the one is that this lies inside.
  };

  // Appends NUL-terminated names, and returns where they start: Entry::name counts from there.
  std::uint32_t AddText(std::string_view text);

  // A symbol without a size never reaches past `limit`.
  void Add(Entry entry, std::uint64_t limit = UINT64_MAX);
  void Add(Entry entry, std::string_view name);

  void Finish();

  // The innermost symbol around `address`; of its names, the one that perf would print.
  [[nodiscard]] const Entry* Find(std::uint64_t address) const;
  [[nodiscard]] const Entry* FindByName(std::string_view name) const;

  // Addresses around `address` for which Find() gives the same.
  [[nodiscard]] AddressRange ExtentOf(std::uint64_t address) const;

  [[nodiscard]] std::string_view NameOf(const Entry& entry) const;

  // The names of the other symbols that start where `entry` does.
  [[nodiscard]] std::vector<std::string_view> AliasesOf(const Entry& entry) const;

  // By address, with every alias.
  [[nodiscard]] std::span<const Entry> entries() const { return entries_; }

  [[nodiscard]] std::size_t bytes() const { return text_.size() + entries_.size() * sizeof(Entry); }

 private:
  [[nodiscard]] bool IsBetterAlias(const Entry& a, const Entry& b) const;

  std::string text_;
  std::vector<Entry> entries_;
};

// Text in the form of /proc/kallsyms. The table is empty if the addresses are hidden.
SymbolTable ParseKallsyms(std::string_view text);

}  // namespace auxreel
