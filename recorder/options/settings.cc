// Feeds options from a tree of values, where parse_arguments.cc feeds them from words.
#include <algorithm>
#include <array>
#include <vector>

#include "base/escape.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

using Type = Value::Type;

constexpr std::string_view kEventsKey = "events";
constexpr std::string_view kLabelsKey = "labels";
constexpr std::size_t kLongestShownKey = 80;

bool IsKey(const Value& member, const std::string& key) {
  return member.key == key || (member.key == "event" && key == kEventsKey) ||
         (member.key == "label" && key == kLabelsKey);
}

Result<> SetScalar(const Value& value, const Option& option) {
  const bool flag = option.value.empty();
  if (value.type == Type::kBool && option.value_optional) {
    return value.flag() ? option.set("") : Result<>();
  }
  if (value.text.find('\0') != std::string::npos) return Fail("it holds a NUL character.");
  if (value.type == (flag ? Type::kBool : Type::kText)) return option.set(value.text);
  if (value.type == Type::kNumber && option.numeric && !flag) return option.set(value.text);

  constexpr std::array<std::string_view, 6> kTypeNames{"null", "a boolean", "a number",
                                                       "text", "a list",    "a table"};
  const std::string wanted =
      flag ? "true or false, without quotes"
           : fmt::format("{}{}{}", option.value, option.numeric ? "" : ", as text in quotes",
                         option.repeats ? ", or a list of them" : "");
  return Fail("{} is the wrong type. It takes {}.",
              kTypeNames[static_cast<std::size_t>(value.type)], wanted);
}

// {event = "sched:sched_switch", filter = "prev_pid == 1"}, as an item of `events`.
Result<> SetFilteredEvent(const Value& item, std::span<const Option> options) {
  std::vector<Option> allowed;
  for (const Option& option : options) {
    if (KeyOf(option) == kEventsKey || KeyOf(option) == "filter") allowed.push_back(option);
  }
  return ApplySettings(item, allowed);
}

// {service = "api"}, as the value of `labels`. In TOML, service.name = "api" is a table too.
Result<> SetLabels(const Value& table, const std::string& prefix, const Option& option) {
  for (const Value& item : table.items) {
    const std::string key = prefix + item.key;
    if (item.type == Type::kObject) {
      AUXREEL_TRY(SetLabels(item, key + '.', option));
    } else if (const auto set = CheckLabel(key, item.text).and_then([&] {
                 return option.set(key + '=' + item.text);
               });
               !set) {
      return FailAt(item, "labels: " + set.error().message);
    }
  }
  return {};
}

Result<> SetMember(const Value& member, const Option& option, std::span<const Option> options) {
  if (member.type == Type::kObject && KeyOf(option) == kLabelsKey)
    return SetLabels(member, "", option);
  const bool list = member.type == Type::kList && option.repeats;
  for (const Value& item : list ? std::span(member.items) : std::span(&member, 1)) {
    if (item.type == Type::kObject && list && KeyOf(option) == kEventsKey) {
      AUXREEL_TRY(SetFilteredEvent(item, options));
    } else if (const auto set = SetScalar(item, option); !set) {
      return FailAt(item, fmt::format("{}: {}", member.key, set.error().message));
    }
  }
  return {};
}

}  // namespace

std::string KeyOf(const Option& option) {
  std::string key = option.LongName().substr(2);
  std::ranges::replace(key, '-', '_');
  if (key == "label") return std::string(kLabelsKey);
  return key == "event" ? std::string(kEventsKey) : key;
}

Failure FailAt(const Value& value, const std::string& message) {
  if (value.line == 0) return Fail(ErrorKind::kUsage, "{}", message);
  return Fail(ErrorKind::kUsage, "{}: {}", value.line, message);
}

Result<> ApplySettings(const Value& object, std::span<const Option> options) {
  std::vector<std::string> keys;
  for (const Option& option : options) keys.push_back(KeyOf(option));
  for (const Value& member : object.items) {
    if (std::ranges::any_of(keys, [&](const auto& key) { return IsKey(member, key); })) continue;
    const std::vector<std::string_view> known(keys.begin(), keys.end());
    return FailAt(member, fmt::format("unknown key '{}'. {}",
                                      TerminalText(member.key.substr(0, kLongestShownKey)),
                                      SuggestSpelling(member.key, known)));
  }
  // In the order of the options, since members have none: `filter` needs `events` before it.
  for (std::size_t i = 0; i < options.size(); ++i) {
    for (const Value& member : object.items) {
      if (IsKey(member, keys[i])) AUXREEL_TRY(SetMember(member, options[i], options));
    }
  }
  return {};
}

}  // namespace auxreel
