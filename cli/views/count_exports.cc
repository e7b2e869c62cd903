#include "cli/views/count_exports.h"

#include <algorithm>
#include <vector>

#include "base/escape.h"
#include "base/text.h"
#include "cli/command.h"
#include "decoder/analysis/lines/code_counter.h"
#include "decoder/output/lines/formats.h"

namespace auxreel {
namespace {

constexpr std::string_view kEstimatedCalls =
    "Own costs and numbers of calls are exact. What a call cost is estimated, by sharing each "
    "function's cost among its calls.";

bool IsSystemLibrary(std::string_view path) {
  return !path.starts_with('/') || ((path.starts_with("/usr/lib") || path.starts_with("/lib")) &&
                                    FileName(path).find(".so") != std::string_view::npos);
}

// Those that --dso names; or else all but the system's libraries, unless nothing else ran.
Result<std::vector<const CountedCode*>> ProgramsIn(const CodeProfile& profile,
                                                   const EventFilter& selection) {
  std::vector<const CountedCode*> programs;
  for (const auto& code : profile.code) {
    if (code->is_file() && !code->ranges().empty() &&
        selection.TakesFunction({.dso = code->image().name()})) {
      programs.push_back(code.get());
    }
  }
  if (programs.empty()) {
    return Fail("no code of a file ran in the selection.\n'auxreel report' lists what ran.");
  }
  const auto is_system = [](const CountedCode* code) {
    return IsSystemLibrary(code->image().name());
  };
  if (selection.dsos.empty() && !std::ranges::all_of(programs, is_system)) {
    std::erase_if(programs, is_system);
  }
  return programs;
}

Result<> ExportLcov(const CodeProfile& profile, const ViewArguments& input, const TaskTable& tasks,
                    ByteSink& sink) {
  AUXREEL_ASSIGN(const auto programs, ProgramsIn(profile, input.view.code));
  const LineCoverage coverage = CoverLines(programs, tasks, {.recorded = DateOfFile(input.file)});
  for (const std::string& notice : coverage.notices) Notice(notice);
  if (coverage.files.empty()) {
    return Fail(
        "no line of the code that ran is known.\n"
        "Build it with -g, or install its debug file; --dso adds a library of the system.");
  }
  return WriteLcov(coverage, sink);
}

Result<> ExportBolt(const CodeProfile& profile, const EventFilter& selection, ByteSink& sink) {
  AUXREEL_ASSIGN(const auto programs, ProgramsIn(profile, selection));
  const CountedCode& busiest = *std::ranges::max(programs, {}, [](const CountedCode* code) {
    std::uint64_t bytes = 0;
    for (const RanRange& range : code->ranges()) bytes += range.count * (range.end - range.start);
    return bytes;
  });
  Notice(fmt::format("this is the profile of {}{}.", TerminalText(busiest.image().name()),
                     programs.size() > 1 ? ", which ran most; --dso chooses another" : ""));
  return WriteBoltProfile(profile, busiest, sink);
}

Result<> ExportCallgrind(const CodeProfile& profile, const EventFilter& selection,
                         const TaskTable& tasks, ByteSink& sink) {
  const CountedCallGraph graph(profile, selection);
  if (graph.nodes.empty()) {
    return Fail("no function ran in the selection.\n'auxreel report' lists what ran.");
  }
  std::vector<std::string> remarks = Sentences(profile.CoverageSoFar());
  Notice(remarks.emplace_back(kEstimatedCalls));
  return WriteCallgrind(graph, tasks, remarks, sink);
}

}  // namespace

bool IsCountFormat(std::string_view format) {
  return format == "lcov" || format == "callgrind" || format == "bolt";
}

Result<> ExportCounts(ViewArguments& input, std::string_view format) {
  AUXREEL_TRY(
      Refuse({{"--cost", input.weight != Weight::kCpu && input.weight != Weight::kInstructions},
              {"--inline", input.view.inlined},
              {"--srcline", input.view.srcline},
              {"--itrace", input.recording.decode.itrace.has_value()},
              {"--symbol", format != "callgrind" && !input.recording.filter.symbols.empty()}},
             fmt::format("does not apply to --format {}, which has exact counts of "
                         "instructions.\nLeave it out.",
                         format)));
  if (!input.inputs.IsOneRecording()) {
    return Fail(ErrorKind::kUsage, "--format {} takes one perf.data.\nExport each by itself.",
                format);
  }
  AUXREEL_ASSIGN(Playback playback, input.Open());
  Analysis analysis = input.Analyze(playback);
  auto& counter = analysis.Add<CodeCounter>(/*timed=*/false);
  return input.PlayThenWrite(playback, analysis, [&](ByteSink& sink) -> Result<> {
    AUXREEL_ASSIGN(const CodeProfile profile, counter.Take());
    if (profile.cost == CodeProfile::Cost::kSamples) {
      return Fail(
          ErrorKind::kUsage,
          "--format {} needs a trace: samples do not tell how often code ran.\n"
          "Record with -e intel_pt//u or --emulate; 'auxreel annotate' shows samples by line.",
          format);
    }
    AUXREEL_TRY(format == "lcov" ? ExportLcov(profile, input, playback.tasks(), sink)
                : format == "bolt"
                    ? ExportBolt(profile, input.view.code, sink)
                    : ExportCallgrind(profile, input.view.code, playback.tasks(), sink));
    for (const std::string& sentence : Sentences(profile.CoverageSoFar())) Notice(sentence);
    return {};
  });
}

}  // namespace auxreel
