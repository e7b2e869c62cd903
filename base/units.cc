#include "base/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "base/text.h"

namespace auxreel {
namespace {

struct Unit {
  std::string_view printed;
  std::string_view spellings;  // In lower case, between spaces.
  double scale;
};

constexpr std::array<Unit, 5> kSizeUnits{{{"B", "b byte bytes", 1},
                                          {"KiB", "k kb kib", 0x1p10},
                                          {"MiB", "m mb mib", 0x1p20},
                                          {"GiB", "g gb gib", 0x1p30},
                                          {"TiB", "t tb tib", 0x1p40}}};

constexpr std::array<Unit, 8> kTimeUnits{{{"ns", "ns nsec", 1},
                                          {"us", "us usec µs μs", 1e3},
                                          {"ms", "ms msec", 1e6},
                                          {"s", "s sec secs second seconds", 1e9},
                                          {"min", "min mins minute minutes", 60e9},
                                          {"h", "h hr hour hours", 3600e9},
                                          {"d", "d day days", 86400e9},
                                          {"weeks", "w week weeks", 604800e9}}};

struct Quantity {
  double number = 0;
  std::string unit;
};

std::optional<Quantity> ReadQuantity(std::string_view text) {
  text = Trim(text);
  Quantity quantity;
  const char* end = text.data() + text.size();
  const auto [stop, error] =
      std::from_chars(text.data(), end, quantity.number, std::chars_format::fixed);
  if (error != std::errc() || !(quantity.number >= 0)) return std::nullopt;
  for (const unsigned char letter : Trim({stop, end})) {
    quantity.unit.push_back(static_cast<char>(std::tolower(letter)));
  }
  return quantity;
}

std::optional<std::int64_t> Scale(const Quantity& quantity, std::span<const Unit> units) {
  for (const Unit& unit : units) {
    if (std::ranges::count(Split(unit.spellings, ' '), quantity.unit) == 0) continue;
    const double value = quantity.number * unit.scale;
    if (value < 0x1p62) return std::llround(value);
  }
  return std::nullopt;
}

std::string Format(double value, std::span<const Unit> units) {
  const Unit* best = units.data();
  for (const Unit& unit : units) {
    if (std::abs(value) >= unit.scale) best = &unit;
  }
  const double scaled = value / best->scale;
  if (std::abs(scaled) >= 999) return fmt::format("{:.0f} {}", scaled, best->printed);
  return fmt::format("{:.3g} {}", scaled, best->printed);
}

}  // namespace

Result<std::uint64_t> ParseSize(std::string_view text) {
  if (auto quantity = ReadQuantity(text)) {
    if (quantity->unit.empty()) quantity->unit = "b";
    if (const auto bytes = Scale(*quantity, kSizeUnits)) return static_cast<std::uint64_t>(*bytes);
  }
  return Fail(ErrorKind::kUsage, "'{}' is not a size. Write it like 512K, 4M or 1.5GiB.", text);
}

Result<std::chrono::nanoseconds> ParseDuration(std::string_view text) {
  if (auto quantity = ReadQuantity(text)) {
    if (quantity->unit.empty() && quantity->number == 0) quantity->unit = "s";
    if (const auto ns = Scale(*quantity, kTimeUnits)) return std::chrono::nanoseconds(*ns);
  }
  return Fail(ErrorKind::kUsage, "'{}' is not a time. Write it with a unit: 5ms, 1.5s or 2min.",
              text);
}

std::string FormatSize(std::uint64_t bytes) {
  return Format(static_cast<double>(bytes), kSizeUnits);
}

std::string FormatDuration(std::chrono::nanoseconds duration) {
  // Days say more than weeks.
  return Format(static_cast<double>(duration.count()),
                std::span(kTimeUnits).first(kTimeUnits.size() - 1));
}

std::string FormatCount(std::uint64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string Counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", FormatCount(count), noun, count == 1 ? "" : "s");
}

}  // namespace auxreel
