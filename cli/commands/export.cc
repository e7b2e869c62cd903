#include <chrono>
#include <functional>

#include "base/escape.h"
#include "cli/command.h"
#include "cli/views/count_exports.h"
#include "cli/views/parts.h"
#include "decoder/output/profiles/pprof.h"
#include "decoder/profile/arrange.h"

namespace auxreel {
namespace {

// The timeline also shows ptwrites and changes of frequency.
constexpr std::string_view kTimelineItrace = "bewp";

void NoticeCoverage(const Coverage& coverage) {
  for (const std::string& sentence : Sentences(coverage)) Notice(sentence);
}

// An export has room for the first event.
Result<> CheckEvents(std::size_t count, std::string_view first, const Coverage& coverage) {
  if (count > 0 || !coverage.missing.empty()) NoticeCoverage(coverage);
  if (count == 0) {
    return Fail(
        "no sample or trace is in the recording and the selection.\n"
        "'auxreel dump --stats' shows what it holds.");
  }
  if (count > 1) {
    Notice(fmt::format("this shows {} alone; choose another event with --event.",
                       TerminalText(first)));
  }
  return {};
}

class ExportCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Writes a recording for a viewer: a timeline of calls for ui.perfetto.dev, folded stacks, "
        "a flame graph for any browser, or a profile for 'go tool pprof', Parca and Pyroscope. "
        "Each works from a trace and from samples. From a trace it also writes exact counts: "
        "coverage for genhtml, costs for KCachegrind, and a profile for llvm-bolt.");
    input_.DeclareInputs(arguments, InputKinds::kEventsOrProfiles);
    arguments.Choice("--format", "perfetto|folded|flamegraph|pprof|lcov|callgrind|bolt", format_,
                     "what to write");
    arguments.Value("--min-duration", "TIME", min_duration_,
                    "perfetto: leave out calls and states that are shorter");
    arguments.Value("--title", "TEXT", title_, "flamegraph: its heading");
    arguments.Value("--min-percent", "P", min_percent_,
                    "flamegraph: leave out frames with less of the total (default: 0.01)");
    input_.DeclareWeight(arguments);
    input_.DeclareStackOptions(arguments);
    input_.DeclareSelection(arguments);
    arguments.Example("auxreel export perf.data --format flamegraph -o flame.svg",
                      "A picture to zoom and search in a browser.");
    arguments.Example(
        "auxreel export perf.data --format perfetto --min-duration 1us -o calls.pftrace",
        "Every call of a microsecond or more, on a timeline.");
    arguments.Example("auxreel export perf.data --format lcov -o coverage.info",
                      "Which lines ran, in a program that was not built for coverage.");
  }

  Result<int> Run() override {
    if (format_.empty()) {
      return Fail(ErrorKind::kUsage,
                  "export needs a format.\nAdd --format perfetto, folded, flamegraph, pprof, lcov, "
                  "callgrind or bolt.");
    }
    AUXREEL_TRY(CheckOptions());
    if (format_ == "perfetto" || format_ == "pprof") AUXREEL_TRY(CheckNotTerminal(input_.output));
    if (IsCountFormat(format_)) return ExportCounts(input_, format_).map([] { return 0; });
    AUXREEL_TRY(format_ == "perfetto" ? ExportTimeline()
                                      : (format_ == "pprof" ? ExportPprof() : ExportProfile()));
    return 0;
  }

 private:
  [[nodiscard]] Result<> CheckOptions() const {
    if (format_ != "flamegraph") {
      AUXREEL_TRY(
          Refuse({{"--title", !title_.empty()}, {"--min-percent", min_percent_.has_value()}},
                 "is for --format flamegraph.\nLeave it out."));
    }
    if (format_ != "perfetto") {
      return Refuse({{"--min-duration", min_duration_.has_value()}},
                    "is for --format perfetto.\nThe other formats sum calls up.");
    }
    return Refuse(
        {{"--cost", input_.weight != Weight::kCpu}},
        "is for the formats that sum calls up.\nA timeline shows each call with all its time.");
  }

  Result<> ExportTimeline() {
    AUXREEL_TRY(CheckWritable(input_.output));
    Parts parts(input_);
    return WriteOutput(input_.output, [&](ByteSink& sink) -> Result<> {
      std::uint32_t sequence = 0;
      AUXREEL_TRY(parts.ForEachRecording(kTimelineItrace, [&](Parts::Recording& part) -> Result<> {
        const auto out = MakePerfettoWriter(sink, ++sequence);
        part.analysis.Add<Timeline>(min_duration_.value_or(std::chrono::nanoseconds(0)), *out);
        AUXREEL_TRY(part.play());
        return {};
      }));
      NoticeCoverage(parts.coverage());
      return parts.empty() ? Parts::NoEvents() : parts.outcome();
    });
  }

  Result<> ExportPprof() {
    AUXREEL_TRY(CheckWritable(input_.output));
    Parts parts(input_);
    AUXREEL_ASSIGN(StackProfile sum, parts.Sum(FrameDetail::kPlaces));
    if (!parts.decoded()) AUXREEL_TRY(RefuseDecoding(input_));
    AUXREEL_TRY(CheckWeight(sum, input_.weight));
    std::erase_if(sum.events, [&](const auto& event) { return !HasWeight(event, input_.weight); });
    AUXREEL_TRY(CheckEvents(sum.events.size(), sum.events.empty() ? "" : sum.events.front().name,
                            sum.coverage));
    sum.events.resize(1);
    return WriteOutput(input_.output, [&](ByteSink& sink) -> Result<> {
      AUXREEL_TRY(sink.Write(AsBytes(WritePprof(sum, {.shown = input_.weight}).gzip)));
      return parts.outcome();
    });
  }

  Result<> ExportProfile() {
    if (!input_.inputs.IsOneRecording()) {
      return WriteSum(input_, std::bind_front(&ExportCommand::WriteProfile, this));
    }
    AUXREEL_ASSIGN(Playback playback, input_.Open());
    Analysis analysis = input_.Analyze(playback);
    auto& profiler = analysis.Add<Profiler>();
    return input_.PlayThenWrite(playback, analysis, [&](ByteSink& sink) {
      const std::vector<Profile> profiles = profiler.Take(input_.weight);
      return WriteProfile(profiles, analysis.coverage(), sink);
    });
  }

  Result<> WriteProfile(std::span<const Profile> profiles, const Coverage& coverage,
                        ByteSink& sink) const {
    AUXREEL_TRY(
        CheckEvents(profiles.size(), profiles.empty() ? "" : profiles.front().event, coverage));
    const Profile& profile = profiles.front();
    if (format_ == "folded") return WriteFolded(profile, sink);
    FlameGraphOptions options{title_.empty() ? TableTitle(profile) : title_, Sentences(coverage)};
    if (min_percent_) options.min_percent = *min_percent_;
    return WriteFlameGraph(profile, std::move(options), sink);
  }

  ViewArguments input_;
  std::string format_;
  std::string title_;
  std::optional<double> min_percent_;
  std::optional<std::chrono::nanoseconds> min_duration_;
};

}  // namespace

std::unique_ptr<Command> MakeExportCommand() { return std::make_unique<ExportCommand>(); }

}  // namespace auxreel
