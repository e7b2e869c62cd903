#include "base/text.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>
#include <utility>

namespace auxreel {
namespace {

bool SameLetter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

std::size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 0; i < b.size(); ++i) {
      const std::size_t replace = diagonal + (SameLetter(letter, b[i]) ? 0 : 1);
      diagonal = std::exchange(row[i + 1], std::min({replace, row[i] + 1, row[i + 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::size_t length = std::min(text.find(separator), text.size());
    if (length > 0) pieces.push_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return pieces;
}

std::optional<std::uint64_t> ParseUnsigned(std::string_view text, int base) {
  if ((base == 0 || base == 16) && (text.starts_with("0x") || text.starts_with("0X"))) {
    text.remove_prefix(2);
    base = 16;
  }
  std::uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, base == 0 ? 10 : base);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

std::optional<std::string_view> NearestSpelling(std::string_view word,
                                                std::span<const std::string_view> candidates) {
  std::optional<std::string_view> nearest;
  std::size_t too_far = std::max<std::size_t>(2, word.size() / 3) + 1;
  for (const std::string_view candidate : candidates) {
    if (word.size() >= candidate.size() + too_far || candidate.size() >= word.size() + too_far) {
      continue;
    }
    if (const std::size_t distance = EditDistance(word, candidate); distance < too_far) {
      too_far = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace auxreel
