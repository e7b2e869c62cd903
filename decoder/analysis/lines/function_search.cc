#include "decoder/analysis/lines/function_search.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include <fmt/format.h>

#include "base/escape.h"
#include "base/text.h"
#include "proto/names/demangle.h"

namespace auxreel {
namespace {

constexpr std::string_view kColdSuffix = ".cold";
constexpr std::size_t kNamedHosts = 5;

// "parse" for "parse.constprop.0".
std::string_view WithoutCloneSuffix(std::string_view name) {
  constexpr std::array<std::string_view, 6> kSuffixes{kColdSuffix, ".constprop.", ".isra.",
                                                      ".part.",    ".lto_priv.",  ".llvm."};
  for (const std::string_view suffix : kSuffixes) name = name.substr(0, name.find(suffix));
  return name;
}

bool GoesByName(std::string_view linkage_name, std::string_view wanted) {
  const DemangledName names = Demangle(linkage_name);
  return linkage_name == wanted || names.name == wanted || names.signature == wanted;
}

bool IsWantedFunction(const CountedFunction& counted, std::string_view wanted) {
  const Function& function = *counted.function;
  if (function.name.empty()) return counted.name() == wanted;
  const std::string_view stem = WithoutCloneSuffix(function.linkage_name);
  return IsNamed(function, wanted) || (stem != function.linkage_name && GoesByName(stem, wanted));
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
    if (hosts.size() == kNamedHosts) break;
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
  std::vector<std::string_view> names;
  names.reserve(functions.size());
  for (const CountedFunction& function : functions) names.push_back(function.function->name);
  const auto nearest = NearestSpelling(wanted, names);
  return Fail(
      "{} {} in the recording and the selection.\n{}",
      profile.cost == CodeProfile::Cost::kSamples ? "no sample falls in" : "nothing runs in", name,
      nearest ? fmt::format("Did you mean {}?", TerminalText(*nearest))
              : "'auxreel report' lists the functions that ran.");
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
    const bool is_cold = function.function->linkage_name.find(kColdSuffix) != std::string::npos;
    is_cold ? cold.push_back(function) : found.push_back({function});
  }
  for (const CountedFunction& part : cold) {
    const std::string_view linkage_name = part.function->linkage_name;
    const auto is_owner = [&](const FunctionParts& parts) {
      return parts[0].code == part.code &&
             parts[0].function->linkage_name ==
                 linkage_name.substr(0, linkage_name.find(kColdSuffix));
    };
    // Local functions of one name leave it open whose part this is.
    if (std::ranges::count_if(found, is_owner) == 1) {
      std::ranges::find_if(found, is_owner)->push_back(part);
    } else {
      found.push_back({part});
    }
  }
  if (found.empty()) return NoSuchFunction(profile, all, lines, name);
  return found;
}

}  // namespace auxreel
