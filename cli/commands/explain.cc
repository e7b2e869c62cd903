#include <filesystem>
#include <system_error>

#include "base/escape.h"
#include "cli/command.h"
#include "cli/views/call_parts.h"
#include "decoder/analysis/views/outlier_finder.h"
#include "decoder/analysis/views/trigger_window.h"
#include "proto/perfdata/replay.h"

namespace auxreel {
namespace {

class ExplainCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Sets the slowest call of a function beside a typical one, and names the callees that make "
        "the difference. For a flight recorder's snapshot it explains what fired. Otherwise, "
        "without --func, it picks the function whose slowest call stands out most, other "
        "than by waiting for work.");
    input_.DeclareForCalls(arguments);
    arguments.Example("auxreel explain perf.data --func handle_request",
                      "Why the slowest request was slow.");
    arguments.Example("auxreel explain snapshot.data", "What a flight recorder caught.");
  }

  Result<int> Run() override {
    if (!input_.inputs.IsOneRecording()) return ExplainWorstPart(input_).map([] { return 0; });
    AUXREEL_ASSIGN(Playback playback, input_.OpenWithCallees());
    const ReplaySource* file = playback.input().replay;
    const std::optional<Trigger> trigger = file != nullptr ? TriggerOf(*file) : std::nullopt;
    if (GoesByTrigger(trigger, input_.function)) {
      AUXREEL_TRY(
          Refuse({{"--from", input_.view.from.has_value()}, {"--to", input_.view.to.has_value()}},
                 "does not apply to a snapshot, which is explained over the time that its "
                 "trigger gives.\n'auxreel report' shows any part of it."));
      Analysis analysis = input_.Analyze(playback);
      auto& window = analysis.Add<TriggerWindow>(*trigger);
      AUXREEL_TRY(input_.PlayThenWrite(
          playback, analysis, [&](ByteSink& sink) { return Print(window.Explain(), sink); }));
    } else if (input_.function.empty()) {
      AUXREEL_TRY(PickFunction(playback));
      AUXREEL_ASSIGN(Playback again, input_.OpenWithCallees());
      AUXREEL_TRY(ExplainSlowest(again));
    } else {
      AUXREEL_TRY(ExplainSlowest(playback));
    }
    return 0;
  }

 private:
  Result<> PickFunction(Playback& playback) {
    if (std::error_code ignored;
        input_.file == "-" || std::filesystem::is_fifo(input_.file, ignored)) {
      return Fail(ErrorKind::kUsage,
                  "picking a function takes a second reading, which a pipe does not allow.\n"
                  "Name one with --func, or save the recording to a file.");
    }
    Analysis analysis = input_.Analyze(playback);
    auto& finder = analysis.Add<OutlierFinder>();
    OutlierFinder::Choice choice;
    Result<> picked = PlayThen(playback, analysis, [&] {
      return finder.Choose().map([&](const OutlierFinder::Choice& chosen) { choice = chosen; });
    });
    // If the file is cut short, the second reading says so.
    if (choice.function == nullptr) return picked;
    input_.function = choice.function->name;
    Notice(fmt::format("the slowest call of {} stands out most; --func names another function.",
                       TerminalText(input_.function)));
    if (choice.passed_over != nullptr) {
      Notice(fmt::format("a longer wait in {} may be idle time, and is passed over.",
                         TerminalText(choice.passed_over->name)));
    }
    return {};
  }

  Result<> ExplainSlowest(Playback& playback) const {
    Analysis analysis = input_.Analyze(playback);
    auto& slowest = analysis.Add<CallTimes>(input_.function);
    return input_.PlayThenWrite(playback, analysis, [&](ByteSink& sink) {
      return slowest.ExplainSlowest().and_then(
          [&](const Explanation& found) { return Print(found, sink); });
    });
  }

  [[nodiscard]] Result<> Print(const Explanation& explanation, ByteSink& sink) const {
    return sink.Write(AsBytes(input_.format == "json" ? ExplanationJson(explanation)
                                                      : ExplanationText(explanation, input_.file)));
  }

  FunctionArguments input_;
};

}  // namespace

std::unique_ptr<Command> MakeExplainCommand() { return std::make_unique<ExplainCommand>(); }

}  // namespace auxreel
