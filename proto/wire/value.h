// A small tree of JSON: requests, replies, and the config once it has been read. It is not
// nlohmann::json because clients include it, config errors need each value's line, and text that is
// not UTF-8 must be written as base/escape.h has it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace auxreel {

struct Value {
  enum class Type { kNull, kBool, kNumber, kText, kList, kObject };

  static Value Bool(bool value) { return {Type::kBool, value ? "true" : "false"}; }
  static Value Number(std::uint64_t value) { return {Type::kNumber, std::to_string(value)}; }
  static Value Text(std::string_view value) { return {Type::kText, std::string(value)}; }
  static Value List() { return {Type::kList}; }
  static Value Texts(const std::vector<std::string>& texts);
  static Value Object() { return {Type::kObject}; }

  // A member of an object. Null if there is none.
  [[nodiscard]] const Value& operator[](std::string_view name) const;

  // Adds or replaces a member of an object, and returns the object.
  Value& Set(std::string_view name, Value value);

  [[nodiscard]] bool null() const { return type == Type::kNull; }
  [[nodiscard]] bool flag() const { return type == Type::kBool && text == "true"; }

  // Of a number, or of text that holds one, as addresses and times do. Else `otherwise`.
  [[nodiscard]] std::uint64_t number(std::uint64_t otherwise = 0) const;

  Type type = Type::kNull;
  std::string text;          // Of a scalar, without quotes.
  std::vector<Value> items;  // Of a list, or the members of an object in their order.
  std::string key;           // Of a member.
  unsigned line = 0;         // In the file that it came from.
};

inline constexpr unsigned kMaxJsonDepth = 16;

Result<Value> ParseJson(std::string_view text);

// On one line, and always valid UTF-8.
std::string ToJson(const Value& value);

}  // namespace auxreel
