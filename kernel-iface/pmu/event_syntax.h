#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

// The grammar of -e, which is perf's. It knows nothing of what the host offers.
namespace auxreel {

struct Term {
  std::string name;
  std::optional<std::string> value;
};

// `cycles:u`, `sched:sched_switch`, `intel_pt/cyc,mtc_period=3/u` or `mem:0x1000/8:w`.
struct EventSyntax {
  std::string text;
  std::string name;
  std::optional<std::vector<Term>> terms;  // If there are slashes.

  // What follows, cut at colons. Only the host can tell a tracepoint's name from modifiers.
  std::vector<std::string> suffixes;
};

// `{cycles,instructions}:S`, or an event by itself.
struct GroupSyntax {
  std::vector<EventSyntax> members;
  std::string modifiers;
  bool braces = false;
};

Result<std::vector<GroupSyntax>> ParseEventList(std::string_view text);

// "event=0x3c,edge"
std::vector<Term> ParseTerms(std::string_view text);

}  // namespace auxreel
