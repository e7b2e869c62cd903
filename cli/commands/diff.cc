#include "decoder/profile/diff.h"

#include <cmath>
#include <numeric>

#include <fmt/ranges.h>

#include "base/escape.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/views/parts.h"
#include "decoder/output/profiles/diff_formats.h"
#include "decoder/profile/arrange.h"

namespace auxreel {
namespace {

constexpr int kGrewTooMuch = 4;  // The exit status.
constexpr std::chrono::minutes kDefaultDiffWindow{10};
constexpr std::size_t kDefaultDiffRows = 30;

Result<> SetPercent(std::string_view text, std::optional<double>& into) {
  const std::string_view number = Trim(text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0)));
  // A bare 0.05 could mean either of two things.
  if (Assign(number, into) && std::isfinite(*into) && (text.ends_with('%') || *into == 0))
    return {};
  return Fail(ErrorKind::kUsage, "'{}' is not a percentage. Write it like 5% or 0.5%.", text);
}

class DiffCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Shows which functions got dearer or cheaper: between two recordings, profiles or folders "
        "of them, or around a moment in a recording's history. Functions match by name. Samples "
        "are compared as rates, and a change within their noise is marked.");
    arguments.OptionalPositional("OLD", old_, "a perf.data, a pprof file or a folder of them");
    arguments.OptionalPositional("NEW", new_, "the same; left out with --at");
    arguments.Value("-o,--output", "OUT", input_.output,
                    "a file to write, instead of standard output");
    arguments.Choice("--format", "text|json|flamegraph", format_, "how to show it (default: text)");
    input_.DeclareWeight(arguments);
    arguments.Add(
        Named("--fail-over", "PERCENT",
              "exit with status 4 if the total grew by more; with --symbol, if the own "
              "costs of those functions did",
              {.set = [this](std::string_view text) { return SetPercent(text, fail_over_); }}));
    arguments.Flag(
        "--totals", totals_,
        "compare totals and not rates, as for two runs of a command that does a fixed job");
    arguments.Value("--limit", "N", limit_,
                    "at most this many rows (default: 30 in text, all in JSON)");
    input_.inputs.DeclareRecording(arguments);
    arguments.Add(Named("--at", "DATE",
                        "compare the time before this with the time after: 14:05, -1h",
                        DateInto(at_)));
    arguments.Value("--window", "TIME", window_,
                    "how far each side of --at reaches (default: 10min)");
    input_.inputs.DeclareDates(arguments);
    input_.DeclareStackOptions(arguments);
    input_.DeclareSelection(arguments);
    arguments.Example("auxreel diff --recording api --at 14:05",
                      "What changed with the deploy at 14:05.");
    arguments.Example("auxreel diff old.data new.data --cost instructions --fail-over 1%",
                      "Fail if the new build runs over 1% more instructions.");
  }

  Result<int> Run() override {
    AUXREEL_TRY(CheckOptions());
    AUXREEL_TRY(CheckWritable(input_.output));
    input_.view.children = format_ == "flamegraph";
    symbols_ = input_.recording.filter.symbols;
    input_.recording.filter.symbols = WithCopies(symbols_);
    AUXREEL_ASSIGN(const DiffSide before, ReadSide(/*old=*/true));
    AUXREEL_ASSIGN(const DiffSide after, ReadSide(/*old=*/false));
    if (!decoded_) AUXREEL_TRY(RefuseDecoding(input_));
    if (before.profile.total == 0 && after.profile.total == 0) {
      return Fail("neither side has any cost{}.\n'auxreel report' shows what each holds.",
                  symbols_.empty() ? " in the selection"
                                   : fmt::format(" in {}", fmt::join(symbols_, ", ")));
    }
    AUXREEL_TRY(CheckComparable(before, after));
    const bool rates = !totals_ && (at_ || !after.profile.traced);
    if (rates && (before.coverage.recorded == 0 || after.coverage.recorded == 0)) {
      return Fail("a side has no duration, so it has no rates.\nCompare them with --totals.");
    }
    const Diff diff = CompareFunctions(before, after, rates, routines_);
    AUXREEL_TRY(WriteOutput(input_.output, [&](ByteSink& sink) {
      return Write(diff, before, after, sink).and_then([&] { return outcome_; });
    }));
    return Judge(diff, after);
  }

 private:
  [[nodiscard]] Result<> CheckOptions() const {
    const bool kept = !input_.inputs.recording.empty();
    if (at_ ? !new_.empty() : (new_.empty() || kept)) {
      return Fail(ErrorKind::kUsage,
                  "diff needs two things to compare.\nGive OLD and NEW; or give --at, with "
                  "--recording NAME or one folder.");
    }
    if (old_ == "-" && new_ == "-") {
      return Fail(ErrorKind::kUsage,
                  "standard input can be only one side.\nName a file for the other.");
    }
    AUXREEL_TRY(Refuse({{"--window", window_ && !at_}}, "is for --at.\nLeave it out."));
    AUXREEL_TRY(
        Refuse({{"--window", window_ && window_->count() == 0}}, "is empty.\nGive it a length."));
    AUXREEL_TRY(
        Refuse({{"--since", at_ && input_.inputs.since}, {"--until", at_ && input_.inputs.until}},
               "does not go with --at.\nSet the length of each side with --window."));
    return Refuse({{"--limit", limit_ && format_ == "flamegraph"}}, "is for rows.\nLeave it out.");
  }

  Result<DiffSide> ReadSide(bool old) {
    ViewArguments side = input_;
    const std::string& path = old || at_ ? old_ : new_;
    if (!path.empty()) side.inputs.paths = {path};
    if (at_) {
      const std::chrono::nanoseconds window = window_.value_or(kDefaultDiffWindow);
      side.inputs.since = old ? *at_ - std::min(window, at_->time_since_epoch()) : *at_;
      side.inputs.until = old ? *at_ : *at_ + std::min(window, Date::max() - *at_);
    }
    Parts parts(side);
    AUXREEL_ASSIGN(const StackProfile sum, parts.Sum(FrameDetail::kNames, /*at_least_one=*/!at_));
    decoded_ |= parts.decoded();
    if (outcome_) outcome_ = parts.outcome();
    const char* which = old ? "old" : "new";
    const Coverage& coverage = sum.coverage;
    if (parts.empty()) {
      return Fail(
          "the {} side has no data{}.\n'auxreel report' shows the dates that there are.", which,
          side.inputs.since && side.inputs.until ? " from " + FormatDates(side.inputs.dates())
                                                 : "");
    }
    AUXREEL_TRY(CheckWeight(sum, side.weight));
    std::vector<Profile> profiles = ArrangeProfiles(sum, side.weight, routines_);
    if (profiles.size() > 1) {
      Notice(fmt::format("of the {} side this takes {} alone; choose another event with --event.",
                         which, TerminalText(profiles.front().event)));
    }
    if (!profiles.empty()) return DiffSide{std::move(profiles.front()), coverage};

    // A selected function may be on one side only, and a service may have been idle.
    const bool selects_code = !symbols_.empty() || !side.recording.filter.dsos.empty();
    if (sum.events.empty() || (!selects_code && !at_)) {
      return Fail(
          "the {} side has no sample or trace in the selection.\n'auxreel report' shows what it "
          "holds.",
          which);
    }
    const StackProfile::Event& event = sum.events.front();
    return DiffSide{{.event = event.name,
                     .traced = event.traced,
                     .spent_unit = event.unit,
                     .unit = side.weight == Weight::kCount ? CostUnit::kEvents : event.unit},
                    coverage};
  }

  Result<> Write(const Diff& diff, const DiffSide& before, const DiffSide& after, ByteSink& sink) {
    if (format_ == "flamegraph") {
      return WriteDiffFlameGraph(diff, ComparePaths(before, after, diff.rates, routines_),
                                 before.coverage, after.coverage, sink);
    }
    return sink.Write(AsBytes(
        format_ == "json"
            ? DiffJson(diff, before.coverage, after.coverage, limit_.value_or(SIZE_MAX))
            : DiffText(diff, before.coverage, after.coverage, limit_.value_or(kDefaultDiffRows))));
  }

  [[nodiscard]] Result<int> Judge(const Diff& diff, const DiffSide& after) const {
    if (!fail_over_) return 0;
    if (100 * diff.total.difference() > *fail_over_ * diff.total.before) {
      Notice(fmt::format(
          "the cost grew by more than {}%: {}{}.", *fail_over_, FormatGrowth(diff.total),
          diff.total.within_noise() ? ", which is within the noise of the samples" : ""));
      return kGrewTooMuch;
    }
    // What is missing from a trace's total would pass for a saving.
    const LossLedger& losses = after.coverage.losses;
    if (!diff.sampled && !diff.rates &&
        losses.dropped_trace_bytes + losses.undecoded_trace_bytes +
                std::accumulate(losses.gaps.begin(), losses.gaps.end(), std::uint64_t{0}) >
            0) {
      return Fail(
          ErrorKind::kDamaged,
          "the new side has lost some of its trace, so its total proves nothing: {}.\nRecord "
          "it again, with larger buffers or --emulate.",
          DescribeSummary(losses));
    }
    return 0;
  }

  ViewArguments input_;
  std::string old_;
  std::string new_;
  std::string format_ = "text";
  std::optional<double> fail_over_;
  bool totals_ = false;
  std::optional<std::size_t> limit_;
  std::optional<Date> at_;
  std::optional<std::chrono::nanoseconds> window_;

  std::vector<std::string> symbols_;  // As the user gave them.
  RoutineStore routines_;
  bool decoded_ = false;
  Result<> outcome_;
};

}  // namespace

std::unique_ptr<Command> MakeDiffCommand() { return std::make_unique<DiffCommand>(); }

}  // namespace auxreel
