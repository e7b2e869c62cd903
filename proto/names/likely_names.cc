#include "proto/names/likely_names.h"

#include <cctype>
#include <ranges>
#include <set>

#include "base/escape.h"
#include "base/text.h"

namespace auxreel {
namespace {

constexpr std::size_t kMostLikelyNames = 5;

bool IsLetterOfWord(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

}  // namespace

std::vector<std::string> LikelyNames(std::string_view wanted,
                                     std::span<const std::string_view> names) {
  std::set<std::string_view> at_end;
  std::set<std::string_view> within;
  for (const std::string_view name : names) {
    if (name == wanted) return {};
    const std::size_t start = name.rfind(wanted);
    if (start == std::string_view::npos || (start > 0 && IsLetterOfWord(name[start - 1]))) continue;
    if (name.ends_with(wanted)) {
      at_end.insert(name);
    } else if (!IsLetterOfWord(name[start + wanted.size()])) {
      within.insert(name);
    }
  }
  std::vector<std::string> likely;
  for (const auto name : (at_end.empty() ? within : at_end) | std::views::take(kMostLikelyNames)) {
    likely.push_back(TerminalText(name));
  }
  if (!likely.empty()) return likely;
  if (const auto nearest = NearestSpelling(wanted, names)) likely.push_back(TerminalText(*nearest));
  return likely;
}

}  // namespace auxreel
