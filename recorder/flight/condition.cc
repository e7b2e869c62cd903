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
              "'usdt:PROVIDER:NAME', 'usdt:PROVIDER:BEGIN..END > 5ms', "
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

// What follows "`keyword`:". In "signal::raise > 1ms" the keyword is a C++ namespace.
std::optional<std::string_view> After(std::string_view keyword, std::string_view text) {
  if (!text.starts_with(keyword)) return std::nullopt;
  text = Trim(text.substr(keyword.size()));
  if (!text.starts_with(':') || text.starts_with("::")) return std::nullopt;
  return text.substr(1);
}

// "PROVIDER:NAME", or "PROVIDER:BEGIN..END" where a time is to be measured.
Result<ProbeQuery> ParseUsdt(std::string_view text, bool timed) {
  const std::size_t colon = text.find(':');
  const std::string_view names = colon == text.npos ? "" : text.substr(colon + 1);
  const std::size_t dots = names.find("..");
  ProbeQuery query{timed ? ProbeQuery::Kind::kUsdtSpan : ProbeQuery::Kind::kUsdt,
                   std::string(Trim(names.substr(0, dots))),
                   std::string(Trim(text.substr(0, colon))),
                   std::string(dots == names.npos ? "" : Trim(names.substr(dots + 2)))};
  if (query.provider.empty() || query.name.empty() ||
      (timed ? query.end.empty() : dots != names.npos)) {
    return Fail(ErrorKind::kUsage,
                "'usdt:{}' does not name {}.\nWrite usdt:PROVIDER:NAME for one static probe, and "
                "'usdt:PROVIDER:BEGIN..END > 5ms' for the time between two.",
                text, timed ? "two probes" : "one probe");
  }
  if (query.name == query.end) {
    return Fail(ErrorKind::kUsage,
                "'usdt:{}' begins and ends at the same probe.\nName two different ones.", text);
  }
  return query;
}

// A function or static probes, and then perhaps "@FILE". A symbol's version also follows an '@',
// but has no '/'.
Result<> SetSubject(std::string_view text, Condition& condition) {
  const std::size_t at = text.find('@');
  const bool has_file = at != std::string_view::npos && text.find('/', at) != std::string::npos;
  if (has_file) condition.file = Trim(text.substr(at + 1));
  const std::string_view subject = Trim(has_file ? text.substr(0, at) : text);
  if (const auto names = After("usdt", subject)) {
    AUXREEL_ASSIGN(condition.probe, ParseUsdt(*names, condition.kind != Kind::kCall));
    return {};
  }
  if (subject.empty()) return NotATrigger(condition.text);
  condition.function = subject;
  condition.probe = {condition.kind == Kind::kCall       ? ProbeQuery::Kind::kCall
                     : condition.kind == Kind::kSlowCall ? ProbeQuery::Kind::kSlowCall
                                                         : ProbeQuery::Kind::kEveryCall,
                     condition.function};
  return {};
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
  return condition.kind == Kind::kSlowCall ? SetSubject(subject, condition) : Result<>();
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
    AUXREEL_TRY(SetSubject(*function, condition));
  } else if (After("usdt", text) && text.find('>') == std::string_view::npos) {
    condition.kind = Kind::kCall;
    AUXREEL_TRY(SetSubject(text, condition));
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
  return condition;
}

Result<Condition> ParseTimedSubject(std::string_view text) {
  Condition condition{.kind = Kind::kEveryCall, .text = std::string(Trim(text))};
  AUXREEL_TRY(SetSubject(text, condition));
  return condition;
}

std::string Condition::Subject() const {
  if (!probe || probe->provider.empty()) return function;
  return fmt::format("usdt:{}:{}{}{}", probe->provider, probe->name, probe->end.empty() ? "" : "..",
                     probe->end);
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
