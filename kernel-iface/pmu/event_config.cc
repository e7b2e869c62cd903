#include "kernel-iface/pmu/event_config.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "base/text.h"

namespace auxreel {
namespace {

struct NamedBits {
  std::string_view name;
  std::uint32_t bits;
};

constexpr auto kAuxActions = std::to_array<NamedBits>({
    {"start-paused", aux_action::kStartPaused},
    {"pause", aux_action::kPause},
    {"resume", aux_action::kResume},
});

constexpr auto kBranchTypes = std::to_array<NamedBits>({
    {"any", PERF_SAMPLE_BRANCH_ANY},
    {"any_call", PERF_SAMPLE_BRANCH_ANY_CALL},
    {"any_ret", PERF_SAMPLE_BRANCH_ANY_RETURN},
    {"call", PERF_SAMPLE_BRANCH_CALL},
    {"ind_call", PERF_SAMPLE_BRANCH_IND_CALL},
    {"ind_jmp", PERF_SAMPLE_BRANCH_IND_JUMP},
    {"cond", PERF_SAMPLE_BRANCH_COND},
    {"abort_tx", PERF_SAMPLE_BRANCH_ABORT_TX},
    {"in_tx", PERF_SAMPLE_BRANCH_IN_TX},
    {"no_tx", PERF_SAMPLE_BRANCH_NO_TX},
});

Result<std::uint32_t> Choose(const Term& term, std::span<const NamedBits> choices) {
  std::string names;
  for (const NamedBits& choice : choices) {
    if (term.value == choice.name) return choice.bits;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", choice.name);
  }
  return Fail(ErrorKind::kUsage, "'{}' takes one of: {}.", term.name, names);
}

// A term without a value means 1.
template <typename T>
Result<T> NumberOf(const Term& term, T max = std::numeric_limits<T>::max()) {
  const auto number = ParseUnsigned(term.value.value_or("1"));
  if (number && *number <= max) return static_cast<T>(*number);
  return Fail(ErrorKind::kUsage, "'{}' takes a number from 0 to {}, not '{}'.", term.name, max,
              term.value.value_or(""));
}

Result<> SetRate(const Term& term, EventConfig& event) {
  AUXREEL_ASSIGN(event.attr.sample_period, NumberOf<std::uint64_t>(term, INT64_MAX));
  event.attr.freq = term.name == "freq";
  if (event.attr.sample_period > 0) return {};
  return Fail(ErrorKind::kUsage, "'{}' must be 1 or more.", term.name);
}

struct CommonTerm {
  std::string_view name;
  Result<> (*apply)(const Term& term, EventConfig& event);
};

constexpr auto kCommonTerms = std::to_array<CommonTerm>({
    {"period", SetRate},
    {"freq", SetRate},
    {"name",
     [](const Term& term, EventConfig& event) -> Result<> {
       event.name = term.value.value_or(event.name);
       return {};
     }},
    {"call-graph",
     [](const Term& term, EventConfig& event) -> Result<> {
       event.call_graph = term.value.value_or("fp");
       return {};
     }},
    {"stack-size",
     [](const Term& term, EventConfig& event) -> Result<> {
       event.call_graph = "dwarf," + term.value.value_or("");
       return {};
     }},
    {"max-stack",
     [](const Term& term, EventConfig& event) -> Result<> {
       AUXREEL_ASSIGN(event.attr.sample_max_stack, NumberOf<std::uint16_t>(term));
       return {};
     }},
    {"branch_type",
     [](const Term& term, EventConfig& event) -> Result<> {
       AUXREEL_ASSIGN(const std::uint32_t bits, Choose(term, kBranchTypes));
       event.attr.branch_sample_type |= bits;
       return {};
     }},
    {"inherit",
     [](const Term& term, EventConfig& event) -> Result<> {
       AUXREEL_ASSIGN(event.inherit, NumberOf<bool>(term));
       return {};
     }},
    {"no-inherit",
     [](const Term& /*term*/, EventConfig& event) -> Result<> {
       event.inherit = false;
       return {};
     }},
    {"aux-output",
     [](const Term& term, EventConfig& event) -> Result<> {
       AUXREEL_ASSIGN(event.attr.aux_output, NumberOf<bool>(term));
       return {};
     }},
    {"aux-sample-size",
     [](const Term& term, EventConfig& event) -> Result<> {
       AUXREEL_ASSIGN(event.attr.aux_sample_size, NumberOf<std::uint32_t>(term));
       return {};
     }},
    {"aux-action",
     [](const Term& term, EventConfig& event) -> Result<> {
       AUXREEL_ASSIGN(const std::uint32_t bits, Choose(term, kAuxActions));
       Store(reinterpret_cast<std::byte*>(&event.attr) + kAuxActionOffset, bits);
       return {};
     }},
});

Failure UnknownTerm(const Term& term, const Pmu* pmu) {
  std::vector<std::string_view> known;
  if (pmu != nullptr) {
    for (const auto& [name, field] : pmu->format) known.push_back(name);
  }
  for (const CommonTerm& common : kCommonTerms) known.push_back(common.name);
  std::string remedy = "Its terms are:";
  for (const std::string_view name : known) remedy += fmt::format(" {}", name);
  if (pmu != nullptr) {
    for (const auto& [name, terms] : pmu->aliases) known.push_back(name);
  }
  if (const auto nearest = NearestSpelling(term.name, known)) {
    remedy = fmt::format("Did you mean '{}'?", *nearest);
  }
  return Fail(ErrorKind::kUsage, "it has no term '{}'.\n{}", term.name, remedy);
}

std::optional<FormatField> FindField(const std::string& name, const Pmu* pmu) {
  if (pmu != nullptr && pmu->format.contains(name)) return pmu->format.at(name);
  return FormatField::Parse(name);  // config, config1, ...
}

Result<> ApplyTerm(const Term& term, const Pmu* pmu, EventConfig& event) {
  if (const auto field = FindField(term.name, pmu)) {
    AUXREEL_ASSIGN(const std::uint64_t value, NumberOf(term, field->max()));
    field->Set(event.attr, value);
    return {};
  }
  const auto* const common = std::ranges::find(kCommonTerms, term.name, &CommonTerm::name);
  if (common == kCommonTerms.end()) return UnknownTerm(term, pmu);
  return common->apply(term, event);
}

}  // namespace

std::uint32_t AuxActionOf(const Attr& attr) {
  return Load<std::uint32_t>(reinterpret_cast<const std::byte*>(&attr) + kAuxActionOffset);
}

Result<> ApplyTerms(std::span<const Term> terms, const Pmu* pmu, EventConfig& event) {
  for (const Term& term : terms) {
    if (pmu == nullptr || term.value || !pmu->aliases.contains(term.name)) {
      AUXREEL_TRY(ApplyTerm(term, pmu, event));
      continue;
    }
    for (const Term& part : ParseTerms(pmu->aliases.at(term.name))) {
      // '?' marks a value that the user supplies.
      if (part.value != "?") AUXREEL_TRY(ApplyTerm(part, pmu, event));
    }
  }
  return {};
}

Result<> ApplyModifiers(std::string_view modifiers, EventConfig& event) {
  if (const std::size_t bad = modifiers.find_first_not_of(kModifierLetters);
      bad != modifiers.npos) {
    return Fail(ErrorKind::kUsage,
                "'{}' is not a modifier.\nThe modifiers are u k h I G H p P S D W e.",
                modifiers[bad]);
  }
  const auto has = [&](char letter) { return modifiers.find(letter) != modifiers.npos; };
  Attr& attr = event.attr;
  if (has('u') || has('k') || has('h')) {
    event.privilege_given = true;
    attr.exclude_user = !has('u');
    attr.exclude_kernel = !has('k');
    attr.exclude_hv = !has('h');
  }
  if (has('G') || has('H')) {
    attr.exclude_guest = !has('G');
    attr.exclude_host = !has('H');
  }
  const auto precision = static_cast<unsigned>(std::ranges::count(modifiers, 'p'));
  if (precision > 3) return Fail(ErrorKind::kUsage, "the highest precision is 'ppp'.");
  attr.precise_ip = precision & 3;
  attr.exclude_idle = has('I');
  attr.pinned = has('D') && !event.member;
  attr.exclusive = has('e') && !event.member;
  event.max_precision = has('P');
  event.reads_counts = has('S');
  return {};
}

UniqueFd OpenPerfEvent(Attr attr, int pid, int cpu, int group, unsigned long flags) {
  return UniqueFd(static_cast<int>(
      syscall(SYS_perf_event_open, &attr, pid, cpu, group, flags | PERF_FLAG_FD_CLOEXEC)));
}

}  // namespace auxreel
