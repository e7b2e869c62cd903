#include "decoder/analysis/lines/function_search.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <optional>
#include <set>

#include <fmt/ranges.h>

#include "base/escape.h"
#include "proto/names/demangle.h"
#include "proto/names/likely_names.h"

namespace auxreel {
namespace {

constexpr std::string_view kColdSuffix = ".cold";
constexpr std::size_t kNamedFunctions = 5;

// "parse" for "parse.constprop.0".
std::string_view WithoutCloneSuffix(std::string_view name) {
  constexpr std::array<std::string_view, 6> kSuffixes{kColdSuffix, ".constprop.", ".isra.",
                                                      ".part.",    ".lto_priv.",  ".llvm."};
  for (const std::string_view suffix : kSuffixes) name = name.substr(0, name.find(suffix));
  return name;
}

// "Box::Get" for "Box<int>::Get<1>".
std::string WithoutTemplateArguments(std::string_view name) {
  std::string plain;
  int depth = 0;
  for (const char c : name) {
    const bool opens = c == '<' && !plain.ends_with("operator") && !plain.ends_with("operator<");
    depth += opens ? 1 : 0;
    if (depth == 0) plain += c;
    depth -= c == '>' && depth > 0 ? 1 : 0;
  }
  return plain;
}

bool GoesByName(std::string_view linkage_name, std::string_view wanted) {
  const DemangledName names = Demangle(linkage_name);
  return linkage_name == wanted || names.name == wanted || names.signature == wanted ||
         WithoutTemplateArguments(names.name) == wanted;
}

bool IsWantedFunction(const CountedFunction& counted, std::string_view wanted) {
  const Function& function = *counted.function;
  if (function.name.empty()) return counted.name() == wanted;
  const std::string_view stem = WithoutCloneSuffix(function.linkage_name);
  if (stem != function.linkage_name && GoesByName(stem, wanted)) return true;
  return IsNamed(function, wanted) || (function.name.find('<') != std::string_view::npos &&
                                       WithoutTemplateArguments(function.name) == wanted);
}

bool IsColdPart(const CountedFunction& part) {
  return part.function->linkage_name.find(kColdSuffix) != std::string_view::npos;
}

bool IsNamedAsColdPartOf(const CountedFunction& part, const CountedFunction& owner) {
  const std::string_view name = part.function->linkage_name;
  return part.code == owner.code && IsColdPart(part) &&
         name.substr(0, name.find(kColdSuffix)) == owner.function->linkage_name;
}

// It need not have run.
std::optional<CountedFunction> ColdPartOf(const CountedFunction& owner) {
  const std::string_view name = owner.function->linkage_name;
  if (!owner.code->FunctionNamed(name)) return std::nullopt;
  return owner.code->FunctionNamed(fmt::format("{}{}", name, kColdSuffix));
}

// For a part that ran. Its name may end in a number, or be that of several.
void AddColdPart(const CountedFunction& part, std::vector<FunctionParts>& found) {
  const auto has_it = [&](const FunctionParts& parts) {
    return parts.size() > 1 && parts[1].code == part.code && parts[1].start == part.start;
  };
  if (std::ranges::any_of(found, has_it)) return;
  const auto may_own = [&](const FunctionParts& parts) {
    return IsNamedAsColdPartOf(part, parts[0]);
  };
  // Local functions of one name leave it open whose part this is.
  if (std::ranges::count_if(found, may_own) == 1) {
    std::ranges::find_if(found, may_own)->push_back(part);
  } else {
    found.push_back({part});
  }
}

// The functions that ran a copy of `wanted` which the compiler put into them.
std::set<std::string> HostsOf(std::span<const CountedFunction> functions, SourceLines& lines,
                              std::string_view wanted) {
  std::set<std::string> hosts;
  std::map<std::string, bool, std::less<>> known;
  for (const CountedFunction& function : functions) {
    const CountedCode& code = *function.code;
    SourceInfo* info = function.SourceIn(lines);
    if (info == nullptr) continue;
    const std::uint64_t start = code.AddressOf(function.start);
    for (std::uint64_t at = start; at - start < function.end - function.start;) {
      const ScopeRange range = info->ScopeAt(at);
      for (auto* scope = range.scope; scope != nullptr && scope->caller != nullptr;
           scope = scope->caller) {
        const auto [named, added] = known.try_emplace(std::string(scope->linkage_name));
        if (added) named->second = GoesByName(scope->linkage_name, wanted);
        if (named->second) hosts.insert(TerminalText(function.name()));
      }
      at = std::max(range.end, at + 1);
    }
    if (hosts.size() == kNamedFunctions) break;
  }
  return hosts;
}

Failure NoSuchFunction(const CodeProfile& profile, std::span<const CountedFunction> functions,
                       SourceLines& lines, const std::string& wanted) {
  const std::string name = TerminalText(wanted);
  if (const std::set<std::string> hosts = HostsOf(functions, lines, wanted); !hosts.empty()) {
    return Fail("{} is inlined into {}.\nAnnotate that, which shows the lines of {} too.", name,
                fmt::join(hosts, ", "), name);
  }
  std::set<std::string> plain;
  for (const CountedFunction& each : functions) {
    plain.insert(WithoutTemplateArguments(each.function->name));
  }
  const std::vector<std::string> meant =
      LikelyNames(wanted, std::vector<std::string_view>(plain.begin(), plain.end()));
  return Fail("no function named {} {} in the recording and the selection.\n{}", name,
              profile.cost == CodeProfile::Cost::kSamples ? "has a sample" : "ran",
              meant.empty() ? "'auxreel report' lists the functions that ran."
                            : fmt::format("Did you mean {}?", fmt::join(meant, " or ")));
}

}  // namespace

Result<std::vector<FunctionParts>> FindCountedFunctions(const CodeProfile& profile,
                                                        SourceLines& lines, const std::string& name,
                                                        const EventFilter& dsos) {
  std::vector<CountedFunction> all;
  for (const auto& code : profile.code) {
    if (!dsos.TakesFunction({.dso = code->image().name()})) continue;
    std::ranges::copy(code->Functions(), std::back_inserter(all));
  }
  std::vector<FunctionParts> found;
  std::vector<CountedFunction> cold;
  for (const CountedFunction& function : all) {
    if (!IsWantedFunction(function, name)) continue;
    if (IsColdPart(function)) {
      cold.push_back(function);
      continue;
    }
    found.push_back({function});
    if (const auto part = ColdPartOf(function)) found.back().push_back(*part);
  }
  for (const CountedFunction& part : cold) AddColdPart(part, found);
  if (found.empty()) return NoSuchFunction(profile, all, lines, name);
  return found;
}

}  // namespace auxreel
