#include "recorder/options/arguments.h"

#include <algorithm>
#include <charconv>

#include <fmt/format.h>

#include "base/text.h"

namespace auxreel {
namespace {

constexpr std::size_t kLineWidth = 100;
constexpr std::size_t kHelpColumn = 30;

// Appends `text` to the line that `out` ends with, and indents the lines that follow.
void AppendWrapped(std::string& out, std::string_view text, std::size_t indent) {
  std::size_t column = indent;
  for (const std::string_view word : Split(text, ' ')) {
    if (column > indent) {
      const bool fits = column + 1 + word.size() <= kLineWidth;
      out += fits ? " " : "\n" + std::string(indent, ' ');
      column = fits ? column + 1 : indent;
    }
    out += word;
    column += word.size();
  }
  out += '\n';
}

}  // namespace

Result<> Assign(std::string_view text, std::string& into) {
  into = text;
  return {};
}

Result<> Assign(std::string_view text, bool& into) {
  AUXREEL_TRY(CheckChoice(text, "true|false"));
  into = text == "true";
  return {};
}

Result<> Assign(std::string_view text, double& into) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, into, std::chars_format::fixed);
  if (error == std::errc() && stop == end && into >= 0) return {};
  return Fail(ErrorKind::kUsage, "'{}' is not a number like 2 or 0.5.", text);
}

Result<> Assign(std::string_view text, std::chrono::nanoseconds& into) {
  AUXREEL_ASSIGN(into, ParseDuration(text));
  return {};
}

Result<std::uint64_t> ParseNumber(std::string_view text, std::uint64_t min, std::uint64_t max) {
  const auto number = ParseUnsigned(Trim(text));
  if (number && *number >= min && *number <= max) return *number;
  return Fail(ErrorKind::kUsage, "'{}' is not a whole number from {} to {}.", text, min, max);
}

std::string SuggestSpelling(std::string_view word, std::span<const std::string_view> known) {
  if (const auto nearest = NearestSpelling(word, known)) {
    return fmt::format("Did you mean '{}'?", *nearest);
  }
  return fmt::format("The choices are: {}.", fmt::join(known, ", "));
}

Result<> CheckChoice(std::string_view text, std::string_view choices) {
  const auto known = Split(choices, '|');
  if (std::ranges::count(known, text) > 0) return {};
  return Fail(ErrorKind::kUsage, "'{}' is not known. {}", text, SuggestSpelling(text, known));
}

std::string Option::Spelling() const {
  std::string text = names;
  if (const auto comma = text.find(','); comma != std::string::npos) text.insert(comma + 1, " ");
  if (positional() || value.empty()) return text;
  return text + (value_optional ? "[=" + value + "]" : " " + value);
}

Option Named(std::string names, std::string value, std::string help, Option option) {
  option.names = std::move(names);
  option.value = std::move(value);
  option.help = std::move(help);
  return option;
}

void Arguments::Add(Option option) {
  if (option.group.empty()) option.group = option.positional() ? "Arguments" : group_;
  options_.push_back(std::move(option));
}

void Arguments::Flag(std::string names, bool& into, std::string help) {
  Value(std::move(names), "", into, std::move(help));
}

void Arguments::Choice(std::string names, const std::string& choices, std::string& into,
                       std::string help) {
  Add({std::move(names), choices, std::move(help), [&into, choices](std::string_view text) {
         into = text;
         return CheckChoice(text, choices);
       }});
}

void Arguments::Positional(std::string name, std::string& into, std::string help) {
  OptionalPositional(std::move(name), into, std::move(help));
  options_.back().required = true;
}

void Arguments::OptionalPositional(std::string name, std::string& into, std::string help) {
  Value(std::move(name), "", into, std::move(help));
}

Failure Arguments::Unexpected(std::string_view word) const {
  if (!word.starts_with('-')) {
    return Fail(ErrorKind::kUsage, "unexpected argument '{}'.\nUsage: {}", word, Usage());
  }
  std::vector<std::string_view> known;
  for (const Option& option : options_) {
    for (const std::string_view name : Split(option.names, ',')) {
      if (name.starts_with("--")) known.push_back(name);
    }
  }
  word = word.substr(0, word.find('='));
  const auto nearest = word.starts_with("--") ? NearestSpelling(word, known) : std::nullopt;
  return Fail(ErrorKind::kUsage, "unknown option '{}'.\n{}See '{} --help'.", word,
              nearest ? fmt::format("Did you mean '{}'? ", *nearest) : "", name_);
}

std::string Arguments::Usage() const {
  std::string usage = name_;
  for (const Option& option : options_) {
    if (!option.positional()) continue;
    const std::string name = option.repeats ? option.names + "..." : option.names;
    usage += option.required ? " " + name : " [" + name + "]";
  }
  return usage + " [OPTIONS]" + (trailing_ != nullptr ? " [-- CMD...]" : "");
}

std::string Arguments::Help() const {
  std::string help = fmt::format("{}: {}\n\nUsage: {}\n", name_, summary_, Usage());
  for (const std::string& paragraph : description_) AppendWrapped(help += '\n', paragraph, 0);
  std::string_view group;
  for (const Option& option : options_) {
    if (option.group != group) help += fmt::format("\n{}:\n", group = option.group);
    const std::string spelling = "  " + option.Spelling();
    help += spelling;
    help += spelling.size() + 2 <= kHelpColumn ? std::string(kHelpColumn - spelling.size(), ' ')
                                               : "\n" + std::string(kHelpColumn, ' ');
    AppendWrapped(help, option.help, kHelpColumn);
  }
  if (!examples_.empty()) help += "\nExamples:\n";
  for (const Sample& example : examples_) {
    AppendWrapped(help += fmt::format("  {}\n      ", example.command), example.meaning, 6);
  }
  return help;
}

}  // namespace auxreel
