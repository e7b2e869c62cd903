#include "recorder/options/ineffective_options.h"

#include <algorithm>

#include "decoder/output/profiles/profile_encoder.h"

namespace auxreel {
namespace {

bool HasTerm(const Session& session, std::uint64_t terms) {
  return session.pt && std::ranges::any_of(session.events, [&](const EventInfo& event) {
           return event.attr.type == session.pt->pmu_type && (event.attr.config & terms) != 0;
         });
}

// Without CYC packets, cycles are worked out from MTC packets and the core's frequency.
bool TellsCycles(const Session& session) {
  return HasTerm(session, pt_config::kCyc | pt_config::kMtc);
}

}  // namespace

Result<> CheckLetters(const RecordingSpec& options) {
  AUXREEL_ASSIGN(const Itrace itrace,
                 ParseItrace(options.decode.itrace.value_or(std::string(kDefaultItrace))));
  const bool has_samples = itrace.instructions || itrace.cycles || itrace.transactions ||
                           itrace.ptwrites || itrace.power || itrace.pebs || itrace.event_trace;
  if ((itrace.callchain || itrace.branch_stack) && !has_samples) {
    return Fail(ErrorKind::kUsage,
                "--itrace: {0} adds to samples other than branches, and no letter asks for any.\n"
                "Add some, as in i100us{0}, or leave out {0}.",
                itrace.callchain ? 'g' : 'l');
  }
  if (itrace.approximate_ipc && !options.output.ipc && !itrace.cycles) {
    return Fail(ErrorKind::kUsage,
                "--itrace: A changes how cycles are counted, and nothing shows them.\n"
                "Add --ipc or the letter y, or leave out A.");
  }
  if (options.output.ipc && !itrace.branches && !itrace.instructions && !itrace.cycles) {
    return Fail(ErrorKind::kUsage,
                "--ipc is shown on branches and instructions, and --itrace asks for neither.\n"
                "Add b, c, r, i or y to its letters.");
  }
  return {};
}

Result<> CheckOutputFits(const OutputOptions& output, const Session& session) {
  if (output.format == OutputFormat::kProfile) return CheckProfileFits(output, session);
  if (output.ipc && !session.pt) {
    return Fail(ErrorKind::kUsage,
                "--ipc comes from Intel PT trace, and this recording has none.\n"
                "Leave it out, or record with -e intel_pt/cyc/u.");
  }
  if (output.ipc && !TellsCycles(session)) {
    return Fail(ErrorKind::kUsage,
                "--ipc needs cycles, and this trace has neither the cyc nor the mtc term.\n"
                "Leave it out, or record with -e intel_pt/cyc/u.");
  }
  const bool x86 = session.arch.empty() || session.arch.find("86") != std::string::npos;
  if ((output.insn || output.disasm) && !x86) {
    return Fail(ErrorKind::kUsage,
                "--insn and --disasm know only x86, and this was recorded on {}.\nLeave them out.",
                session.arch);
  }
  return {};
}

std::vector<std::string> DescribeIneffectiveLetters(const RecordingSpec& options,
                                                    const Session& session) {
  if (!options.decode.itrace) return {};
  if (!session.pt) return {"--itrace makes no samples here: this recording has no Intel PT trace"};
  const Itrace itrace = ParseItrace(*options.decode.itrace).value_or(Itrace());
  std::vector<std::string> notices;
  const bool timed = HasTerm(session, pt_config::kTsc) && session.pt->time && !itrace.timeless;
  if ((itrace.instructions || itrace.cycles) && !timed && itrace.period != 0 &&
      itrace.period_unit != Itrace::PeriodUnit::kInstructions) {
    notices.emplace_back(
        "--itrace: this trace is decoded without times, so a period in time is only a guess.\n"
        "Give one in instructions, as in i1000i.");
  }
  const auto has_samples = [&](const EventInfo& event) {
    return event.attr.type != session.pt->pmu_type &&
           !(event.attr.type == PERF_TYPE_SOFTWARE && event.attr.config == PERF_COUNT_SW_DUMMY);
  };
  if ((itrace.add_callchain || itrace.add_branch_stack) &&
      std::ranges::none_of(session.events, has_samples)) {
    notices.emplace_back(
        "--itrace: G and L add to recorded samples, and this recording has only trace.\n"
        "For the samples that are made of it, use g and l.");
  }
  return notices;
}

}  // namespace auxreel
