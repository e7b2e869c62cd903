#include "recorder/flight/condition.h"

#include <strings.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "base/text.h"
#include "base/units.h"

namespace auxreel {
namespace {

using Kind = Condition::Kind;

constexpr std::chrono::hours kMaxThreshold{1};

Failure NotATrigger(std::string_view text) {
  return Fail(ErrorKind::kUsage,
              "'{}' is not a trigger.\nWrite 'FUNCTION > 5ms', 'call:FUNCTION', "
              "'signal:SEGV,ABRT', 'exit', 'offcpu > 10ms' or 'manual'.",
              text);
}

// "SEGV", "sigsegv" or "11".
Result<int> ParseSignal(std::string_view text) {
  std::string name(Trim(text));
  if (strncasecmp(name.c_str(), "SIG", 3) == 0) name.erase(0, 3);
  for (int signal = 1; signal < NSIG; ++signal) {
    const char* known = sigabbrev_np(signal);
    if (name == std::to_string(signal) || (known && strcasecmp(known, name.c_str()) == 0)) {
      return signal;
    }
  }
  return Fail(ErrorKind::kUsage, "'{}' is not a signal.\n'kill -l' lists them.", Trim(text));
}

// "NAME" or "NAME@FILE". A symbol's version also follows an '@', but has no '/'.
void SetFunction(std::string_view text, Condition& condition) {
  const std::size_t at = text.find('@');
  const bool has_file = at != std::string_view::npos && text.find('/', at) != std::string::npos;
  condition.function = Trim(has_file ? text.substr(0, at) : text);
  if (has_file) condition.file = Trim(text.substr(at + 1));
}

// The last '>' is the comparison: templates and operators have theirs before it.
Result<> ParseComparison(std::string_view text, Condition& condition) {
  const std::size_t sign = text.rfind('>');
  if (sign == std::string_view::npos) return NotATrigger(text);
  AUXREEL_ASSIGN(condition.threshold, ParseDuration(Trim(text.substr(sign + 1))));
  if (condition.threshold.count() <= 0 || condition.threshold > kMaxThreshold) {
    return Fail(ErrorKind::kUsage, "'{}': the time must be above zero, and at most an hour.", text);
  }
  const std::string_view subject = Trim(text.substr(0, sign));
  condition.kind = subject == "offcpu" ? Kind::kOffCpu : Kind::kSlowCall;
  if (condition.kind == Kind::kSlowCall) SetFunction(subject, condition);
  return {};
}

// What follows "`keyword`:". In "signal::raise > 1ms" the keyword is a C++ namespace.
std::optional<std::string_view> After(std::string_view keyword, std::string_view text) {
  if (!text.starts_with(keyword)) return std::nullopt;
  text = Trim(text.substr(keyword.size()));
  if (!text.starts_with(':') || text.starts_with("::")) return std::nullopt;
  return text.substr(1);
}

}  // namespace

Result<Condition> ParseCondition(std::string_view text) {
  text = Trim(text);
  Condition condition{.text = std::string(text)};
  if (text == "manual") return condition;
  if (text == "exit") {
    condition.kind = Kind::kExit;
  } else if (const auto function = After("call", text)) {
    condition.kind = Kind::kCall;
    SetFunction(*function, condition);
  } else if (const auto signals = After("signal", text)) {
    condition.kind = Kind::kSignal;
    for (const std::string_view name : Split(*signals, ',')) {
      AUXREEL_ASSIGN(const int signal, ParseSignal(name));
      condition.signals |= std::uint64_t{1} << (signal - 1);
    }
    if (condition.signals == 0) return NotATrigger(text);
  } else {
    AUXREEL_TRY(ParseComparison(text, condition));
  }
  const bool needs_function = condition.kind == Kind::kCall || condition.kind == Kind::kSlowCall;
  if (needs_function && condition.function.empty()) return NotATrigger(text);
  return condition;
}

Result<> FlightOptions::AddCondition(std::string_view text) {
  if (when.size() == kMaxConditions) {
    return Fail(ErrorKind::kUsage, "a recording has at most {} triggers.", kMaxConditions);
  }
  AUXREEL_ASSIGN(Condition condition, ParseCondition(text));
  when.push_back(std::move(condition));
  return {};
}

std::chrono::nanoseconds FlightOptions::LongestThreshold() const {
  std::chrono::nanoseconds longest{};
  for (const Condition& condition : when) longest = std::max(longest, condition.threshold);
  return longest;
}

}  // namespace auxreel
