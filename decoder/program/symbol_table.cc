#include "decoder/program/symbol_table.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/text.h"

namespace auxreel {
namespace {

// Until Finish(), this in `enclosing` marks a size that is only an upper bound.
constexpr std::uint32_t kUnsized = UINT32_MAX;

// The last symbol of the kernel or of a module must not claim the space up to the next module.
constexpr std::uint64_t kMaxUnsizedReach = 1 << 20;

// The kernel's linker script names the ends of some sections, as in "__entry_text_start".
bool MarksASection(std::string_view name) {
  return name.starts_with("__") && (name.ends_with("_text_start") || name.ends_with("_text_end") ||
                                    name.ends_with("_thunk_start") || name.ends_with("_thunk_end"));
}

}  // namespace

std::uint32_t SymbolTable::AddText(std::string_view text) {
  const auto start = static_cast<std::uint32_t>(text_.size());
  text_.append(text).push_back('\0');
  return start;
}

void SymbolTable::Add(Entry entry, std::uint64_t limit) {
  if (entry.size == 0) {
    if (limit <= entry.start) return;
    entry.size = std::min(limit - entry.start, kMaxUnsizedReach);
    entry.enclosing = kUnsized;
  }
  entries_.push_back(entry);
}

void SymbolTable::Add(Entry entry, std::string_view name) {
  entry.name = AddText(name);
  Add(entry);
}

bool SymbolTable::IsBetterAlias(const Entry& a, const Entry& b) const {
  const auto rank = [&](const Entry& entry) {
    using Rank = std::tuple<bool, Binding, std::size_t, std::size_t>;
    // Of names without a size, such as the kernel's, each but the last ends where it starts.
    const std::string_view name = NameOf(entry);
    if (entry.enclosing == kUnsized) {
      return Rank(false, Binding::kWeak, MarksASection(name) ? 0 : 1, entry.name);
    }
    const std::size_t underscores = std::min(name.find_first_not_of('_'), name.size());
    return Rank(true, entry.binding, ~underscores, name.size());
  };
  return rank(a) > rank(b);
}

void SymbolTable::Finish() {
  // The best alias of an address comes last, where Find() meets it first. Of equals, the earliest
  // in the file is the best.
  std::ranges::reverse(entries_);
  std::ranges::stable_sort(entries_, [&](const Entry& a, const Entry& b) {
    return a.start != b.start ? a.start < b.start : IsBetterAlias(b, a);
  });

  std::uint64_t next_start = UINT64_MAX;
  for (std::size_t i = entries_.size(); i-- > 0;) {
    Entry& entry = entries_[i];
    if (i + 1 < entries_.size() && entries_[i + 1].start != entry.start) {
      next_start = entries_[i + 1].start;
    }
    if (entry.enclosing == kUnsized) entry.size = std::min(entry.size, next_start - entry.start);
  }

  std::vector<std::size_t> open;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    while (!open.empty() &&
           entry.start - entries_[open.back()].start >= entries_[open.back()].size) {
      open.pop_back();
    }
    entry.enclosing = open.empty() ? 0 : static_cast<std::uint32_t>(i - open.back());
    open.push_back(i);
  }
}

const SymbolTable::Entry* SymbolTable::Find(std::uint64_t address) const {
  const auto after = std::ranges::upper_bound(entries_, address, {}, &Entry::start);
  if (after == entries_.begin()) return nullptr;
  const Entry* entry = &*std::prev(after);
  while (address - entry->start >= entry->size) {
    if (entry->enclosing == 0) return nullptr;
    entry -= entry->enclosing;
  }
  return entry;
}

AddressRange SymbolTable::ExtentOf(std::uint64_t address) const {
  const auto after = std::ranges::upper_bound(entries_, address, {}, &Entry::start);
  AddressRange extent{0, after == entries_.end() ? UINT64_MAX : after->start};
  if (after == entries_.begin()) return extent;
  const Entry* entry = &*std::prev(after);
  extent.start = entry->start;
  for (; address - entry->start >= entry->size; entry -= entry->enclosing) {
    extent.start = std::max(extent.start, entry->start + entry->size);
    if (entry->enclosing == 0) return extent;
  }
  extent.end = entry->start + std::min(entry->size, extent.end - entry->start);
  return extent;
}

const SymbolTable::Entry* SymbolTable::FindByName(std::string_view name) const {
  const auto found =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return NameOf(entry) == name; });
  return found == entries_.end() ? nullptr : &*found;
}

std::string_view SymbolTable::NameOf(const Entry& entry) const {
  if (entry.name >= text_.size()) return {};
  const char* name = text_.data() + entry.name;
  return {name, strnlen(name, kMaxNameLength)};
}

std::vector<std::string_view> SymbolTable::AliasesOf(const Entry& entry) const {
  std::vector<std::string_view> names;
  for (const Entry& other : std::ranges::equal_range(entries_, entry.start, {}, &Entry::start)) {
    if (&other != &entry) names.push_back(NameOf(other));
  }
  return names;
}

SymbolTable ParseKallsyms(std::string_view text) {
  SymbolTable table;
  // "ffffffffc0002000 t name\t[module]"
  for (const std::string_view line : Split(text, '\n')) {
    const std::size_t space = line.find(' ');
    if (space == std::string_view::npos || line.size() < space + 4) continue;
    const std::uint64_t address = ParseUnsigned(line.substr(0, space), 16).value_or(0);
    const char letter = line[space + 1];
    if (address == 0 || letter == 'A' || letter == 'a') continue;

    SymbolTable::Entry entry{address};
    if (letter == 'W' || letter == 'w') {
      entry.binding = SymbolTable::Binding::kWeak;
    } else {
      if (letter >= 'a') entry.binding = SymbolTable::Binding::kLocal;
      if (letter != 'T' && letter != 't') entry.type = SymbolTable::Type::kData;
    }
    const std::string_view rest = line.substr(space + 3);
    table.Add(entry, Trim(rest.substr(0, rest.find('\t'))));
  }
  table.Finish();
  return table;
}

}  // namespace auxreel
