
#include "cli/command.h"
#include "cli/views/parts.h"

namespace auxreel {
namespace {

class ReportCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Lists functions by their own and their total cost: with exact call counts and times from "
        "a trace, and for each sampled event from its samples.");
    input_.DeclareInputs(arguments, InputKinds::kEventsOrProfiles);
    arguments.Choice("--format", "text|json", format_, "how to print it (default: text)");
    arguments.Flag("--tree", options_.tree, "show each function under its callers");
    arguments.Flag("--no-children", no_children_,
                   "only each function's own cost and calls, which is the fastest answer");
    DeclareOrder(arguments, order_);
    input_.DeclareWeight(arguments);
    arguments.Value("--limit", "N", options_.limit, "at most this many rows for each event");
    arguments.Value("--min-percent", "P", options_.min_percent,
                    "leave out what has less of the total");
    input_.DeclareStackOptions(arguments);
    input_.DeclareSelection(arguments);
    arguments.Example("auxreel report perf.data --limit 20", "The 20 functions that cost most.");
    arguments.Example("auxreel report perf.data --tree --min-percent 1",
                      "The call tree, without its twigs.");
    arguments.Example("auxreel report --recording api --since 14:05 --until 14:06",
                      "What a service was doing at five past two.");
    arguments.Example("auxreel report perf.data --cost instructions --no-children",
                      "How many instructions each function ran.");
  }

  Result<int> Run() override {
    AUXREEL_TRY(Refuse(
        {{"--sort", options_.tree && order_.value_or(CostOrder::kTotal) != CostOrder::kTotal}},
        "orders a flat list; --tree puts the greatest total first.\nLeave one of them out."));
    if (no_children_) {
      AUXREEL_TRY(
          Refuse({{"--tree", options_.tree}, {"--sort total", order_ == CostOrder::kTotal}},
                 "needs the totals that --no-children leaves out.\nLeave one of them out."));
    }
    options_.children = input_.view.children = !no_children_;
    options_.order = order_.value_or(CostOrder::kSelf);
    if (!input_.inputs.IsOneRecording()) {
      AUXREEL_TRY(WriteSum(input_, std::bind_front(&ReportCommand::Write, this)));
      return 0;
    }
    AUXREEL_ASSIGN(Playback playback, input_.Open());
    Analysis analysis = input_.Analyze(playback);
    auto& profiler =
        options_.tree ? analysis.Add<Profiler>() : analysis.Add<Profiler>(input_.weight);
    AUXREEL_TRY(input_.PlayThenWrite(playback, analysis, [&](ByteSink& sink) {
      const std::vector<Profile> profiles = profiler.Take(input_.weight);
      return Write(profiles, analysis.coverage(), sink);
    }));
    return 0;
  }

 private:
  Result<> Write(std::span<const Profile> profiles, const Coverage& coverage,
                 ByteSink& sink) const {
    if (profiles.empty()) Notice("no sample or trace is in the recording and the selection.");
    if (input_.view.wall && coverage.samples > 0) {
      Notice("samples have no wall time, so this shows the trace alone.");
    }
    if (input_.view.instructions && coverage.samples > 0) {
      Notice("samples give no exact counts, so this shows the trace alone.");
    }
    ChunkWriter out(sink);
    const auto write = format_ == "json" ? WriteReportJson : WriteReportText;
    write(profiles, coverage, options_, out);
    return out.Flush();
  }

  ViewArguments input_;
  std::string format_ = "text";
  bool no_children_ = false;
  ReportOptions options_;
  std::optional<CostOrder> order_;
};

}  // namespace

std::unique_ptr<Command> MakeReportCommand() { return std::make_unique<ReportCommand>(); }

}  // namespace auxreel
