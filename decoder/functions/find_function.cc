#include "decoder/functions/find_function.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include <fmt/ranges.h>

#include "base/escape.h"
#include "base/file.h"
#include "base/text.h"
#include "decoder/archive/stored_files.h"
#include "decoder/program/elf_symbols.h"
#include "decoder/resolve/symbolizer.h"
#include "proto/names/demangle.h"
#include "proto/names/likely_names.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxListed = 10;

Failure NoSuchFunction(const std::string& path, std::string_view name, const ElfSymbols& symbols,
                       const std::vector<std::string>& names) {
  std::string remedy = "List its functions with `nm -C`, or install its debug symbols.";
  const std::vector<std::string> likely =
      LikelyNames(name, std::vector<std::string_view>(names.begin(), names.end()));
  if (symbols.stubs.FindByName(fmt::format("{}@plt", name)) != nullptr) {
    remedy = "It calls one of that name in a library: name the library.";
  } else if (!likely.empty()) {
    remedy = fmt::format("Did you mean '{}'?", fmt::join(likely, "' or '"));
  }
  return Fail("{} has no function '{}'.\n{}", TerminalText(path), TerminalText(name), remedy);
}

}  // namespace

Result<std::vector<ElfFunction>> FindFunctions(const std::string& path, std::string_view name) {
  AUXREEL_ASSIGN(const UniqueFd file, OpenRegularFile(path));
  std::error_code error;
  const std::string real = std::filesystem::canonical(path, error);
  const auto symbols = ReadElfSymbols(file.get(), *MakeStoredFiles(), -1, error ? path : real);
  if (!symbols) return WithContext(symbols.error(), TerminalText(path));
  return FindFunctions(*symbols, path, name);
}

Result<std::vector<ElfFunction>> FindFunctions(const ElfSymbols& symbols, const std::string& path,
                                               std::string_view name) {
  std::vector<ElfFunction> found;
  std::vector<std::string> others;
  for (const SymbolTable::Entry& entry : symbols.table.entries()) {
    const auto offset = symbols.segments.OffsetOf(entry.start);
    if (entry.type == SymbolTable::Type::kData || !offset) continue;
    const std::string_view linkage_name = symbols.table.NameOf(entry);
    const DemangledName names = Demangle(linkage_name);
    // The part that a compiler split off a function is jumped to, never called.
    const bool cold = linkage_name.find(".cold") != std::string_view::npos && name != linkage_name;
    if (cold || !IsNamed({0, names.name, names.signature, linkage_name}, name)) {
      others.emplace_back(WithoutVersion(names.name));
    } else if (found.empty() || found.back().address != entry.start) {
      found.push_back({names.signature, entry.start, *offset, entry.size,
                       entry.type == SymbolTable::Type::kIndirectFunction});
    }
  }
  if (found.empty()) return NoSuchFunction(path, name, symbols, others);
  return found;
}

Result<std::vector<ElfFunction>> FindFunctionsAndClones(const ElfSymbols& symbols,
                                                        const std::string& path,
                                                        std::string_view name) {
  constexpr std::array kSuffixes{".constprop.", ".isra.", ".part.",
                                 ".lto_priv.",  ".llvm.", ".specialized."};
  Result<std::vector<ElfFunction>> found = FindFunctions(symbols, path, name);
  for (const SymbolTable::Entry& entry : symbols.table.entries()) {
    const std::string_view clone = symbols.table.NameOf(entry);
    if (!clone.starts_with(name) || clone.find(".cold") != std::string_view::npos) continue;
    const auto has = [&](const char* suffix) {
      return clone.substr(name.size()).starts_with(suffix);
    };
    const auto offset = symbols.segments.OffsetOf(entry.start);
    if (entry.type == SymbolTable::Type::kData || !offset || std::ranges::none_of(kSuffixes, has))
      continue;
    if (!found) found.emplace();
    found->push_back({std::string(clone), entry.start, *offset, entry.size});
  }
  return found;
}

Result<ElfFunction> FindFunction(const std::string& path, std::string_view name) {
  const std::size_t mark = name.rfind('#');
  const auto choice =
      mark == std::string_view::npos ? std::nullopt : ParseUnsigned(name.substr(mark + 1), 10);
  if (choice) name = name.substr(0, mark);
  AUXREEL_ASSIGN(const auto found, FindFunctions(path, name));
  if (!choice && found.size() == 1) return found.front();
  if (choice && *choice >= 1 && *choice <= found.size()) return found[*choice - 1];

  std::string list;
  for (std::size_t i = 0; i < std::min(found.size(), kMaxListed); ++i) {
    list += fmt::format("\n  {}#{}  {} at {:#x}", TerminalText(name), i + 1,
                        TerminalText(found[i].signature), found[i].address);
  }
  return Fail("{} has {} of the name '{}'.\nChoose one by its number:{}", TerminalText(path),
              found.size() == 1 ? "one function" : fmt::format("{} functions", found.size()),
              TerminalText(name), list);
}

}  // namespace auxreel
