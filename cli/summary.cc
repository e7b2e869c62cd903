#include "cli/summary.h"

#include <fmt/core.h>

#include "base/units.h"

namespace auxreel {

std::string DescribeTriggers(const TriggerStatus& counts) {
  std::string snapshots = Counted(counts.snapshots, "snapshot");
  if (counts.incomplete != 0)
    snapshots += fmt::format(" ({} incomplete)", FormatCount(counts.incomplete));
  std::string text =
      fmt::format("{}: {}, {} suppressed, {} lost", Counted(counts.fired, "trigger"), snapshots,
                  FormatCount(counts.suppressed), FormatCount(counts.failed));
  if (counts.untimed != 0) text += fmt::format("; {} not timed", Counted(counts.untimed, "call"));
  return text;
}

}  // namespace auxreel
