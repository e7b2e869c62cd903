#include <chrono>
#include <filesystem>

#include "base/escape.h"
#include "cli/command.h"
#include "cli/views/view_arguments.h"

namespace auxreel {
namespace {

// The timeline also shows ptwrites and changes of frequency.
constexpr std::string_view kTimelineItrace = "bewp";

void NoticeCoverage(const Analysis& analysis) {
  for (const std::string& sentence : Sentences(analysis.coverage())) Notice(sentence);
}

// A recording's clock counts from boot, so its date is taken from its file. A pipe's is now.
std::chrono::system_clock::time_point EndOf(const std::string& file) {
  std::error_code error;
  const auto written = std::filesystem::last_write_time(file, error);
  return error ? std::chrono::system_clock::now() : std::chrono::file_clock::to_sys(written);
}

class ExportCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Writes a recording for a viewer: a timeline of calls for ui.perfetto.dev, folded stacks, "
        "a flame graph for any browser, or a profile for 'go tool pprof', Parca and Pyroscope. "
        "Each works from a trace and from samples.");
    input_.DeclareFiles(arguments);
    arguments.Choice("--format", "perfetto|folded|flamegraph|pprof", format_, "what to write");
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
  }

  Result<int> Run() override {
    if (format_.empty()) {
      return Fail(ErrorKind::kUsage,
                  "export needs a format.\nAdd --format perfetto, folded, flamegraph or pprof.");
    }
    AUXREEL_TRY(CheckOptions());
    if (format_ == "perfetto" || format_ == "pprof") AUXREEL_TRY(CheckNotTerminal(input_.output));
    AUXREEL_TRY(format_ == "perfetto" ? ExportTimeline() : ExportProfile());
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
    AUXREEL_ASSIGN(Playback playback, input_.Open(kTimelineItrace));
    return WriteOutput(input_.output, [&](ByteSink& sink) {
      const auto out = MakePerfettoWriter(sink);
      Analysis analysis = input_.Analyze(playback);
      analysis.Add<Timeline>(min_duration_.value_or(std::chrono::nanoseconds(0)), *out);
      return PlayThen(playback, analysis, [&] {
        NoticeCoverage(analysis);
        return Result<>();
      });
    });
  }

  Result<> ExportProfile() {
    AUXREEL_ASSIGN(Playback playback, input_.Open());
    Analysis analysis = input_.Analyze(playback);
    auto& profiler = analysis.Add<Profiler>();
    return input_.PlayThenWrite(playback, analysis, [&](ByteSink& sink) {
      const std::vector<Profile> profiles = profiler.Take(input_.weight);
      if (!profiles.empty()) NoticeCoverage(analysis);
      return WriteProfile(profiles, analysis.coverage(), sink);
    });
  }

  Result<> WriteProfile(const std::vector<Profile>& profiles, const Coverage& coverage,
                        ByteSink& sink) const {
    if (profiles.empty()) {
      return Fail(
          "no sample or trace is in the recording and the selection.\n"
          "'auxreel dump --stats' shows what it holds.");
    }
    const Profile& profile = profiles.front();
    if (profiles.size() > 1) {
      Notice(fmt::format("this shows {} alone; choose another event with --event.",
                         TerminalText(profile.event)));
    }
    if (format_ == "folded") return WriteFolded(profile, sink);
    if (format_ == "pprof") {
      return WritePprof(profile, coverage, input_.weight, EndOf(input_.file), sink);
    }
    return WriteFlameGraph(profile, coverage, title_.empty() ? TableTitle(profile) : title_,
                           min_percent_.value_or(0.01), sink);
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
