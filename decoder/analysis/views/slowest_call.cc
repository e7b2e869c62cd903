#include "decoder/analysis/views/slowest_call.h"

#include "base/escape.h"

namespace auxreel {

Result<Explanation> SlowestCall::Explain() const {
  AUXREEL_TRY(times_.CheckAny(*this));
  if (!times_.slowest()) {
    return Fail(
        "every complete call of {} is inside another that is not.\n"
        "'auxreel latency' shows how long they took.",
        TerminalText(times_.function()));
  }
  Explanation explanation{.function = times_.function(),
                          .calls = times_.durations().count(),
                          .slowest = *times_.slowest(),
                          .typical = times_.Typical(/*not_slowest=*/true),
                          .coverage = coverage()};
  explanation.coverage.tree_limit = explanation.slowest.callees.hit_limit();
  const CallRecord none;
  const CallRecord& typical = explanation.typical != nullptr ? *explanation.typical : none;
  explanation.suspects = FindSuspects(explanation.slowest.callees, typical.callees, false);
  return explanation;
}

}  // namespace auxreel
