#include "kernel-iface/pmu/event_syntax.h"

#include <algorithm>

#include "base/text.h"

namespace auxreel {
namespace {

class EventListParser {
 public:
  explicit EventListParser(std::string_view text) : text_(text), rest_(text) {}

  Result<std::vector<GroupSyntax>> Parse() {
    std::vector<GroupSyntax> groups;
    do {
      AUXREEL_ASSIGN(groups.emplace_back(), Group());
    } while (Accept(','));
    if (!rest_.empty()) return Expected("a comma");
    return groups;
  }

 private:
  Result<GroupSyntax> Group() {
    GroupSyntax group{.braces = Accept('{')};
    do {
      AUXREEL_ASSIGN(group.members.emplace_back(), Event());
    } while (group.braces && Accept(','));
    if (!group.braces) return group;
    if (!Accept('}')) return Expected("'}'");
    if (Accept(':')) group.modifiers = TakeUntil(",{}");
    return group;
  }

  Result<EventSyntax> Event() {
    const std::string_view start = rest_;
    EventSyntax event{.name = TakeUntil(",{}/:")};
    if (event.name.empty()) return Expected("an event's name");

    // In a breakpoint, a slash comes before the length.
    const std::string_view ends = event.name == "mem" ? ",{}:" : ",{}/:";
    while (Accept(':')) {
      event.suffixes.push_back(TakeUntil(ends));
      if (event.suffixes.back().empty()) return Expected("a name or modifiers");
    }
    if (Accept('/')) {
      event.terms = ParseTerms(TakeUntil("/"));
      if (!Accept('/')) return Expected("a closing '/'");
      Accept(':');
      if (std::string modifiers = TakeUntil(",{}/:"); !modifiers.empty()) {
        event.suffixes.push_back(std::move(modifiers));
      }
    }
    event.text = Trim(start.substr(0, static_cast<std::size_t>(rest_.data() - start.data())));
    return event;
  }

  bool Accept(char wanted) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string TakeUntil(std::string_view ends) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(ends));
    rest_.remove_prefix(taken.size());
    return std::string(Trim(taken));
  }

  [[nodiscard]] Failure Expected(std::string_view what) const {
    return Fail(ErrorKind::kUsage,
                "cannot read the event '{}': expected {} {}.\n"
                "Events look like cycles:u, sched:sched_switch, intel_pt/cyc/u or {{a,b}}:S.",
                text_, what, rest_.empty() ? "at the end" : fmt::format("before '{}'", rest_));
  }

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

Result<std::vector<GroupSyntax>> ParseEventList(std::string_view text) {
  return EventListParser(text).Parse();
}

std::vector<Term> ParseTerms(std::string_view text) {
  std::vector<Term> terms;
  for (const std::string_view piece : Split(text, ',')) {
    const std::size_t equals = piece.find('=');
    Term term{.name = std::string(Trim(piece.substr(0, equals)))};
    if (equals != piece.npos) {
      std::string_view value = Trim(piece.substr(equals + 1));
      if (value.size() >= 2 && value.front() == '\'' && value.back() == '\'') {
        value = value.substr(1, value.size() - 2);
      }
      term.value = value;
    }
    if (!term.name.empty() || term.value) terms.push_back(std::move(term));
  }
  return terms;
}

}  // namespace auxreel
