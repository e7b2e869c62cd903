// A command line as data: options that read their text into variables, and the help made of them.
// CLI11 splits the words, in parse_arguments.cc alone: it adds seconds to each file that has it.
#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace auxreel {

// Stores an option's text as the type of `into`. A vector grows by one.
Result<> Assign(std::string_view text, std::string& into);
Result<> Assign(std::string_view text, bool& into);
Result<> Assign(std::string_view text, double& into);
Result<> Assign(std::string_view text, std::chrono::nanoseconds& into);
Result<std::uint64_t> ParseNumber(std::string_view text, std::uint64_t min, std::uint64_t max);

template <std::integral T>
Result<> Assign(std::string_view text, T& into) {
  AUXREEL_ASSIGN(const std::uint64_t number, ParseNumber(text, 0, std::numeric_limits<T>::max()));
  into = static_cast<T>(number);
  return {};
}

template <typename T>
Result<> Assign(std::string_view text, std::optional<T>& into) {
  return Assign(text, into.emplace());
}

template <typename T>
Result<> Assign(std::string_view text, std::vector<T>& into) {
  return Assign(text, into.emplace_back());
}

// Refuses `text` unless it is one of `choices`, which read "svg|json".
Result<> CheckChoice(std::string_view text, std::string_view choices);

// Such as "Did you mean 'events'?", or the list of `known` if none is close to `word`.
std::string SuggestSpelling(std::string_view word, std::span<const std::string_view> known);

struct Option {
  using Setter = std::function<Result<>(std::string_view text)>;

  std::string names;  // "-o,--output"; or "FILE", for a positional argument.
  std::string value;  // What the help calls its value. Empty for a flag, whose text is "true".
  std::string help;
  Setter set;            // Called for each use, in the order of the command line.
  bool numeric = false;  // The config and requests may give it as a number, not only as text.
  bool repeats = false;  // They may give a list.
  std::string group;
  bool required = false;        // Of a positional argument.
  bool value_optional = false;  // Without one, its text is empty.

  [[nodiscard]] bool positional() const { return !names.starts_with('-'); }
  [[nodiscard]] std::string LongName() const { return names.substr(names.rfind(',') + 1); }
  [[nodiscard]] std::string Spelling() const;  // "-o, --output FILE"
};

// Options that store their text in `into`, and that have no name yet.
template <typename T>
Option Into(T& into) {
  return {.set = [&into](std::string_view text) { return Assign(text, into); },
          .numeric = std::is_arithmetic_v<T>,
          .repeats = std::is_same_v<T, std::vector<std::string>>};
}

template <typename T>
Option NumberInto(T& into, std::uint64_t min, std::uint64_t max) {
  const auto set = [&into, min, max](std::string_view text) -> Result<> {
    AUXREEL_TRY(ParseNumber(text, min, max));
    return Assign(text, into);
  };
  return {.set = set, .numeric = true};
}

template <typename T>
Option SizeInto(T& into, std::uint64_t min = 0) {
  const auto set = [&into, min](std::string_view text) -> Result<> {
    AUXREEL_ASSIGN(const std::uint64_t size, ParseSize(text));
    into = size;
    if (size >= min) return {};
    return Fail("{} is too small. The least is {}.", FormatSize(size), FormatSize(min));
  };
  return {.set = set, .numeric = true};
}

Option Named(std::string names, std::string value, std::string help, Option option);

// What a program or a command accepts. It parses, and is the source of --help, the man pages and
// shell completion. The variables that it is given must outlive it.
class Arguments {
 public:
  struct Sample {
    std::string command;
    std::string meaning;
  };

  // `name` is what the user types, as in "auxreel decode".
  Arguments(std::string name, std::string summary)
      : name_(std::move(name)), summary_(std::move(summary)) {}

  void Describe(std::string paragraph) { description_.push_back(std::move(paragraph)); }
  void Example(std::string command, std::string meaning) {
    examples_.push_back({std::move(command), std::move(meaning)});
  }

  // The heading of the options that are declared from here on.
  void Group(std::string heading) { group_ = std::move(heading); }

  void Add(Option option);
  void Flag(std::string names, bool& into, std::string help);
  void Choice(std::string names, const std::string& choices, std::string& into, std::string help);

  template <typename T>
  void Value(std::string names, std::string value, T& into, std::string help) {
    Add(Named(std::move(names), std::move(value), std::move(help), Into(into)));
  }

  void Positional(std::string name, std::string& into, std::string help);
  void OptionalPositional(std::string name, std::string& into, std::string help);

  // Takes "-- CMD…", and also a command that follows the options without the dashes.
  void TrailingCommand(std::vector<std::string>& into) { trailing_ = &into; }

  // False if --help was given, which it prints: there is then nothing left to do.
  Result<bool> Parse(std::span<const std::string> words) const;

  [[nodiscard]] std::string Usage() const;
  [[nodiscard]] std::string Help() const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& summary() const { return summary_; }
  [[nodiscard]] const std::vector<std::string>& description() const { return description_; }
  [[nodiscard]] const std::vector<Option>& options() const { return options_; }
  [[nodiscard]] const std::vector<Sample>& examples() const { return examples_; }

 private:
  [[nodiscard]] Failure Unexpected(std::string_view word) const;

  std::string name_;
  std::string summary_;
  std::string group_ = "Options";
  std::vector<std::string> description_;
  std::vector<Option> options_;
  std::vector<Sample> examples_;
  std::vector<std::string>* trailing_ = nullptr;
};

}  // namespace auxreel
