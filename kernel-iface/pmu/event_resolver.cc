#include "kernel-iface/pmu/event_resolver.h"

#include <linux/hw_breakpoint.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "kernel-iface/pmu/intel_pt.h"
#include "proto/record/event_names.h"

namespace auxreel {
namespace {

using Events = std::vector<EventConfig>;

constexpr std::string_view kSeeList = "'auxreel list' shows the events of this host.";

Failure NoSuch(std::string_view what, std::string_view name,
               const std::vector<std::string>& known) {
  const std::vector<std::string_view> views(known.begin(), known.end());
  const auto nearest = NearestSpelling(name, views);
  return Fail(ErrorKind::kUsage, "there is no {} '{}'.\n{}{}", what, name,
              nearest ? fmt::format("Did you mean '{}'? ", *nearest) : "", kSeeList);
}

// "ADDRESS[/LENGTH]" and some of "rwx".
Result<EventConfig> MakeBreakpoint(std::string_view place, std::string_view access) {
  EventConfig event;
  Attr& attr = event.attr;
  attr.type = PERF_TYPE_BREAKPOINT;
  for (const char letter : access) {
    attr.bp_type |= letter == 'r'   ? HW_BREAKPOINT_R
                    : letter == 'w' ? HW_BREAKPOINT_W
                                    : HW_BREAKPOINT_X;
  }
  const std::size_t slash = place.find('/');
  const auto address = ParseUnsigned(place.substr(0, slash));
  const std::uint64_t usual_length = attr.bp_type == HW_BREAKPOINT_X ? sizeof(long) : 4;
  const auto length = slash == place.npos ? usual_length : ParseUnsigned(place.substr(slash + 1));
  if (!address || !length) {
    return Fail(ErrorKind::kUsage,
                "'mem:{}' is not a breakpoint.\nWrite mem:ADDRESS[/LENGTH][:rwx], as in "
                "mem:0x404028/8:w.",
                place);
  }
  attr.bp_addr = *address;
  attr.bp_len = *length;
  return event;
}

// Turns one group's members into events, for one core type.
class MemberResolver {
 public:
  // `core` is null unless the CPU is hybrid.
  MemberResolver(const EventCatalog& catalog, const Pmu* core) : catalog_(catalog), core_(core) {}

  Result<Events> Resolve(const GroupSyntax& group) {
    Events events;
    for (EventSyntax member : group.members) {
      AUXREEL_ASSIGN(Events found, LookUp(member));
      for (EventConfig& event : found) {
        event.member = group.braces && !events.empty();
        if (auto done = Finish(member, group.modifiers, event); !done) {
          return WithContext(std::move(done).error(), fmt::format("event '{}'", member.text));
        }
        events.push_back(std::move(event));
      }
      if (events.size() > kMaxEvents) break;
    }
    return events;
  }

  // Whether another core type would have given other events.
  [[nodiscard]] bool used_core() const { return used_core_; }

 private:
  // Takes from `syntax` what identifies the event, and leaves its terms and modifiers.
  Result<Events> LookUp(EventSyntax& syntax) {
    if (syntax.name == "mem" && !syntax.suffixes.empty()) return Breakpoint(syntax);
    if (const Pmu* pmu = catalog_.pmus.Find(syntax.name); pmu != nullptr && syntax.terms) {
      return Events{OnPmu(*pmu, syntax)};
    }
    if (const auto generic = FindGenericEvent(syntax.name))
      return Events{Generic(*generic, syntax)};
    if (const Pmu* pmu = FindAlias(syntax.name)) {
      std::vector<Term> terms = syntax.terms.value_or(std::vector<Term>());
      terms.insert(terms.begin(), {syntax.name});
      syntax.terms = std::move(terms);
      return Events{OnPmu(*pmu, syntax)};
    }
    if (syntax.name == kIntelPt) return NoPt();
    if (!syntax.suffixes.empty() &&
        syntax.suffixes[0].find_first_not_of(kModifierLetters) != std::string::npos) {
      return Tracepoints(syntax);
    }
    return Unknown(syntax);
  }

  static Result<Events> Breakpoint(EventSyntax& syntax) {
    auto& suffixes = syntax.suffixes;
    const bool has_access =
        suffixes.size() > 1 && suffixes[1].find_first_not_of("rwx") == std::string::npos;
    AUXREEL_ASSIGN(EventConfig event, MakeBreakpoint(suffixes[0], has_access ? suffixes[1] : "rw"));
    suffixes.erase(suffixes.begin(), suffixes.begin() + (has_access ? 2 : 1));
    return Events{std::move(event)};
  }

  static EventConfig OnPmu(const Pmu& pmu, EventSyntax& syntax) {
    EventConfig event{.pmu = pmu.name, .cpus = pmu.cpus};
    event.attr.type = pmu.type;
    event.writes_aux = pmu.name == kIntelPt;
    if (pmu.name == kIntelPt) SetPtDefaults(pmu, event.attr);

    // A core PMU also takes a generic event's name, as in cpu_atom/cycles/.
    auto& terms = *syntax.terms;
    if (pmu.core && !terms.empty() && !terms[0].value && !pmu.aliases.contains(terms[0].name)) {
      if (const auto generic = FindGenericEvent(terms[0].name);
          generic && generic->type != PERF_TYPE_SOFTWARE) {
        SetGeneric(*generic, pmu.cpus.empty() ? nullptr : &pmu, event);
        terms.erase(terms.begin());
      }
    }
    return event;
  }

  EventConfig Generic(const GenericEvent& generic, const EventSyntax& syntax) {
    const Pmu* core = generic.type == PERF_TYPE_SOFTWARE ? nullptr : core_;
    EventConfig event;
    SetGeneric(generic, core, event);
    if (core != nullptr) {
      used_core_ = true;
      event.name = fmt::format("{}/{}/{}", core->name, syntax.name,
                               syntax.suffixes.empty() ? "" : syntax.suffixes[0]);
    }
    return event;
  }

  static void SetGeneric(const GenericEvent& generic, const Pmu* core, EventConfig& event) {
    event.attr.type = generic.type;
    event.attr.config = generic.config;
    if (core == nullptr) return;
    event.pmu = core->name;
    event.cpus = core->cpus;
    if (generic.type == PERF_TYPE_RAW) {
      event.attr.type = core->type;
    } else {
      event.attr.config |= std::uint64_t{core->type} << PERF_PMU_TYPE_SHIFT;
    }
  }

  const Pmu* FindAlias(const std::string& name) {
    if (core_ != nullptr && core_->aliases.contains(name)) {
      used_core_ = true;
      return core_;
    }
    for (const Pmu& pmu : catalog_.pmus.all()) {
      if (pmu.aliases.contains(name)) return &pmu;
    }
    return nullptr;
  }

  Result<Events> Tracepoints(EventSyntax& syntax) const {
    AUXREEL_TRY(catalog_.tracefs);
    const Tracefs& tracefs = *catalog_.tracefs;
    const KernelTracepoint pattern{syntax.name, syntax.suffixes[0]};
    syntax.suffixes.erase(syntax.suffixes.begin());
    Events events;
    for (const KernelTracepoint& tracepoint : tracefs.Match(pattern.system, pattern.name)) {
      AUXREEL_ASSIGN(events.emplace_back(), MakeTracepointEvent(tracefs, tracepoint));
    }
    if (!events.empty()) return events;
    std::vector<std::string> known;
    for (const KernelTracepoint& tracepoint : tracefs.Match("*", "*")) {
      known.push_back(tracepoint.FullName());
    }
    return NoSuch("tracepoint", pattern.FullName(), known);
  }

  [[nodiscard]] Failure NoPt() const {
    if (catalog_.pmus.Find(kIntelPt) != nullptr) {
      return Fail(ErrorKind::kUsage, "'intel_pt' is a PMU, not an event.\nWrite intel_pt//u.");
    }
    return Fail(
        "this host has no Intel PT: there is no intel_pt PMU.\n"
        "'auxreel doctor' says why. 'auxreel capture --emulate -- CMD' traces without it.");
  }

  [[nodiscard]] Failure Unknown(const EventSyntax& syntax) const {
    std::vector<std::string> known;
    for (const GenericEvent& event : GenericEvents()) known.push_back(event.name);
    for (const Pmu& pmu : catalog_.pmus.all()) {
      if (syntax.terms) known.push_back(pmu.name);
      for (const auto& [alias, terms] : pmu.aliases) known.push_back(alias);
    }
    return NoSuch(syntax.terms ? "PMU or event" : "event", syntax.name, known);
  }

  Result<> Finish(const EventSyntax& syntax, const std::string& group_modifiers,
                  EventConfig& event) const {
    if (event.name.empty()) event.name = syntax.text;
    const Pmu* pmu = catalog_.pmus.Find(event.pmu);
    if (syntax.terms) AUXREEL_TRY(ApplyTerms(*syntax.terms, pmu, event));
    std::string modifiers = group_modifiers;
    for (const std::string& suffix : syntax.suffixes) modifiers += suffix;
    AUXREEL_TRY(ApplyModifiers(modifiers, event));
    if (event.pmu == kIntelPt) return CheckPtTerms(*pmu, event.attr);
    return {};
  }

  const EventCatalog& catalog_;
  const Pmu* core_;
  bool used_core_ = false;
};

}  // namespace

Result<EventConfig> MakeTracepointEvent(const Tracefs& tracefs,
                                        const KernelTracepoint& tracepoint) {
  EventConfig event{.name = tracepoint.FullName(), .tracepoint = tracepoint};
  event.attr.type = PERF_TYPE_TRACEPOINT;
  AUXREEL_ASSIGN(event.attr.config, tracefs.IdOf(tracepoint));
  return event;
}

Result<std::vector<EventConfig>> ResolveEvents(std::string_view text, const EventCatalog& catalog) {
  AUXREEL_ASSIGN(const std::vector<GroupSyntax> groups, ParseEventList(text));
  std::vector<const Pmu*> cores = catalog.pmus.Cores();
  if (cores.size() < 2) cores = {nullptr};

  Events events;
  for (const GroupSyntax& group : groups) {
    for (const Pmu* core : cores) {
      MemberResolver resolver(catalog, core);
      AUXREEL_ASSIGN(Events members, resolver.Resolve(group));
      // The kernel runs one PT event at a time, so its group stays one, with the members of each
      // core type on that type's CPUs.
      if (core != cores.front() && members.front().writes_aux) {
        std::erase_if(members, [&](const EventConfig& event) { return event.pmu != core->name; });
      } else if (resolver.used_core() && !members.front().writes_aux) {
        members.front().cpus = core->cpus;
      }
      events.insert(events.end(), members.begin(), members.end());
      if (events.size() > kMaxEvents) {
        return Fail(ErrorKind::kUsage, "a recording has at most {} events.\nName fewer.",
                    kMaxEvents);
      }
      if (!resolver.used_core()) break;
    }
  }
  return events;
}

}  // namespace auxreel
