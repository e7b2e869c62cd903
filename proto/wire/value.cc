#include "proto/wire/value.h"

#include <algorithm>

#include "base/escape.h"
#include "base/text.h"

namespace auxreel {
namespace {

void AppendJson(std::string& out, const Value& value) {
  if (value.type == Value::Type::kText) {
    AppendJsonString(out, value.text);
  } else if (value.type == Value::Type::kList || value.type == Value::Type::kObject) {
    const bool object = value.type == Value::Type::kObject;
    out += object ? '{' : '[';
    for (const Value& item : value.items) {
      if (&item != value.items.data()) out += ',';
      if (object) {
        AppendJsonString(out, item.key);
        out += ':';
      }
      AppendJson(out, item);
    }
    out += object ? '}' : ']';
  } else {
    out += value.null() ? "null" : value.text;
  }
}

}  // namespace

Value Value::Texts(const std::vector<std::string>& texts) {
  Value list = List();
  for (const std::string& text : texts) list.items.push_back(Text(text));
  return list;
}

const Value& Value::operator[](std::string_view name) const {
  static const Value kMissing;
  const auto member = std::ranges::find(items, name, &Value::key);
  return member != items.end() ? *member : kMissing;
}

Value& Value::Set(std::string_view name, Value value) {
  value.key = name;
  const auto member = std::ranges::find(items, name, &Value::key);
  (member != items.end() ? *member : items.emplace_back()) = std::move(value);
  return *this;
}

std::uint64_t Value::number(std::uint64_t otherwise) const {
  return ParseUnsigned(text).value_or(otherwise);
}

std::string ToJson(const Value& value) {
  std::string out;
  AppendJson(out, value);
  return out;
}

}  // namespace auxreel
