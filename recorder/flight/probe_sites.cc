#include "recorder/flight/probe_sites.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/escape.h"

namespace auxreel {
namespace {

using Site = TriggerProbes::Site;
using Places = std::map<Site, std::set<std::uint64_t>>;

// A second pass of the entry, with the same stack, is then the same call. After a call that ended
// unseen it would be the next one.
bool RepeatsEntry(const FunctionExits& exits) {
  return exits.loops_to_entry && !exits.may_end_elsewhere && !exits.calls_others;
}

// Exits are probed where they are, and never by replacing the return address, which breaks
// exceptions and stacks that move.
void AddSitesToTime(const ElfFunction& function, std::uint64_t entry, const FunctionExits& exits,
                    ExitFinder& finder, Places& places) {
  if (std::ranges::count(exits.returns, entry) > 0) return;  // It does nothing, and is never slow.
  places[Site::kRet].insert(exits.returns.begin(), exits.returns.end());
  if (!exits.may_end_elsewhere) {
    places[RepeatsEntry(exits) ? Site::kEntryInLoop : Site::kEntry].insert(entry);
    return;
  }
  const std::vector<std::uint64_t> callers = finder.ReturnSitesOf(function);
  places[Site::kAfterCall].insert(callers.begin(), callers.end());
  places[Site::kEntryReportingCallers].insert(entry);
}

}  // namespace

Result<std::vector<ProbeSites>> FindProbeSites(const Condition& condition,
                                               const std::vector<ElfFunction>& functions,
                                               ExitFinder& finder) {
  Places places;
  for (const ElfFunction& function : functions) {
    if (function.indirect) {
      return Fail(
          "'{}' only chooses one of several versions, when the program starts.\n"
          "Name the version that runs; 'auxreel report' shows it.",
          TerminalText(condition.function));
    }
    const auto entry = finder.EntryOf(function);
    if (!entry) {
      return Fail(
          "'{}' starts with an instruction that a uprobe cannot stand in for.\n"
          "Name the function that calls it.",
          TerminalText(condition.function));
    }
    const FunctionExits exits = finder.ExitsOf(function);
    if (condition.kind != Condition::Kind::kCall) {
      AddSitesToTime(function, *entry, exits, finder, places);
    } else if (RepeatsEntry(exits)) {
      places[Site::kRet].insert(exits.returns.begin(), exits.returns.end());
      places[Site::kCallInLoop].insert(*entry);
    } else {
      places[Site::kCall].insert(*entry);
    }
  }
  std::vector<ProbeSites> sites;
  for (const auto& [kind, offsets] : places) {
    if (!offsets.empty()) sites.push_back({kind, {offsets.begin(), offsets.end()}});
  }
  return sites;
}

}  // namespace auxreel
