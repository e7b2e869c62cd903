#include <fnmatch.h>

#include <algorithm>

#include "base/escape.h"
#include "cli/command.h"
#include "kernel-iface/capture/event_listing.h"

namespace auxreel {
namespace {

class ListCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.OptionalPositional(
        "PATTERN", pattern_,
        "a part of a name, with wildcards; or a kind: hardware, cache, software, pmu, tracepoint "
        "or breakpoint");
    arguments.Example("auxreel list", "All that -e takes on this host.");
    arguments.Example("auxreel list 'sched:*'", "The scheduler's tracepoints.");
  }

  Result<int> Run() override {
    const Host host = Host::Probe();
    std::vector<ListedEvent> events = ListEvents(host);
    if (pattern_ == "hw") pattern_ = "hardware";
    if (pattern_ == "sw") pattern_ = "software";
    const bool by_kind = std::ranges::count(events, pattern_, &ListedEvent::kind) > 0;
    const std::string wildcard = fmt::format("*{}*", pattern_);
    std::erase_if(events, [&](const ListedEvent& event) {
      return by_kind ? event.kind != pattern_
                     : fnmatch(wildcard.c_str(), event.name.c_str(), FNM_CASEFOLD) != 0;
    });

    std::string text;
    for (const ListedEvent& event : events) {
      text += fmt::format("{:<44} {}{}{}\n", TerminalText(event.name), event.kind,
                          event.detail.empty() ? "" : "; ", TerminalText(event.detail));
    }
    AUXREEL_TRY(Print(text));
    if (!host.catalog.tracefs && !by_kind) Notice(host.catalog.tracefs.error().message);
    if (!events.empty()) return 0;
    return Fail("no event of this host matches '{}'.\n'auxreel list' shows all.", pattern_);
  }

 private:
  std::string pattern_;
};

}  // namespace

std::unique_ptr<Command> MakeListCommand() { return std::make_unique<ListCommand>(); }

}  // namespace auxreel
