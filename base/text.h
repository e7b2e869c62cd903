// Splitting and parsing text, and finding the word that was meant.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace auxreel {

// Without white space at either end.
std::string_view Trim(std::string_view text);

// The pieces between separators, leaving out empty ones.
std::vector<std::string_view> Split(std::string_view text, char separator);

// What follows the last slash.
constexpr std::string_view FileName(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

// The whole of `text` as a number. Base 0 is decimal, or hexadecimal after "0x".
std::optional<std::uint64_t> ParseUnsigned(std::string_view text, int base = 0);

// The candidate that `word` is most likely a misspelling of, if any is close.
std::optional<std::string_view> NearestSpelling(std::string_view word,
                                                std::span<const std::string_view> candidates);

}  // namespace auxreel
