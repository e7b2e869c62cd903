// The one file that compiles toml++.
#include <algorithm>

#include <toml++/toml.h>

#include "daemon/config/config.h"

namespace auxreel {
namespace {

// toml++ bounds the nesting of brackets but not that of dotted keys, and recurses over both.
constexpr std::ptrdiff_t kMaxDots = 4096;

// No key takes a value that is nested this deep, so the config is refused whatever lies below.
constexpr unsigned kMaxDepth = 16;

Value Convert(const toml::node& node, unsigned depth = 0) {
  Value value;
  if (depth == kMaxDepth) return value;
  if (const auto* table = node.as_table()) {
    value = Value::Object();
    for (const auto& [key, member] : *table) {
      value.items.emplace_back(Convert(member, depth + 1)).key = key.str();
    }
    std::ranges::stable_sort(value.items, {}, &Value::line);
  } else if (const auto* list = node.as_array()) {
    value = Value::List();
    for (const toml::node& item : *list) value.items.push_back(Convert(item, depth + 1));
  } else if (const auto* text = node.as_string()) {
    value = Value::Text(text->get());
  } else if (const auto* flag = node.as_boolean()) {
    value = Value::Bool(flag->get());
  } else if (const auto* integer = node.as_integer()) {
    value = {Value::Type::kNumber, std::to_string(integer->get())};
  } else if (const auto* real = node.as_floating_point()) {
    value = {Value::Type::kNumber, fmt::format("{}", real->get())};
  }
  value.line = node.source().begin.line;
  return value;
}

}  // namespace

Result<Value> ParseToml(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return Fail("1: the file is in UTF-16. Save it as UTF-8, as TOML requires.");
  }
  if (text.find('\r') != text.npos && text.find('\n') == text.npos) {
    return Fail("1: its lines end in a carriage return alone. Save it with LF or CRLF.");
  }
  if (std::ranges::count(text, '.') > kMaxDots) {
    return Fail("1: the file has over {} dots, so its keys could nest too deeply. Use fewer.",
                kMaxDots);
  }
  try {
    return Convert(toml::parse(text));
  } catch (const toml::parse_error& error) {
    return Fail("{}: not valid TOML: {}", error.source().begin.line, error.description());
  }
}

}  // namespace auxreel
