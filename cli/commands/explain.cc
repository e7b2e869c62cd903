#include <filesystem>
#include <system_error>

#include "base/escape.h"
#include "cli/command.h"
#include "cli/views/slowest_call.h"
#include "cli/views/trigger_window.h"
#include "cli/views/view_arguments.h"
#include "proto/perfdata/stored_trigger.h"

namespace auxreel {
namespace {

class ExplainCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Sets the slowest call of a function beside a typical one, and names the callees that make "
        "the difference. For a flight recorder's snapshot it explains what fired. Otherwise, "
        "without --func, it picks the function whose slowest call stands out most.");
    input_.DeclareFiles(arguments);
    arguments.Value("--func", "SYMBOL", function_, "the function, with or without its arguments");
    arguments.Choice("--format", "text|json", format_, "how to print it (default: text)");
    input_.DeclareSelection(arguments);
    arguments.Example("auxreel explain perf.data --func handle_request",
                      "Why the slowest request was slow.");
    arguments.Example("auxreel explain snapshot.data", "What a flight recorder caught.");
  }

  Result<int> Run() override {
    AUXREEL_TRY(input_.RefuseCodeFilter());
    AUXREEL_ASSIGN(Playback playback, input_.Open());
    const ReplaySource* file = playback.input().replay;
    const std::optional<Trigger> trigger = file != nullptr ? TriggerOf(*file) : std::nullopt;
    if (trigger &&
        (function_.empty() || (function_ == trigger->function && trigger->start.ns != 0))) {
      TriggerWindow window(playback.tasks(), playback.symbols(), input_.view, *trigger);
      AUXREEL_TRY(PlayThen(playback, window, [&] { return Print(window.Explain()); }));
    } else if (function_.empty()) {
      AUXREEL_TRY(PickFunction(playback));
      AUXREEL_ASSIGN(Playback again, input_.Open());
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
    OutlierFinder finder(playback.tasks(), playback.symbols(), input_.view);
    Result<> picked = PlayThen(playback, finder, [&] {
      return finder.Function().map([&](const std::string& name) { function_ = name; });
    });
    // If the file is cut short, the second reading says so.
    if (function_.empty()) return picked;
    Notice(fmt::format("the slowest call of {} stands out most; --func names another function.",
                       TerminalText(function_)));
    return {};
  }

  Result<> ExplainSlowest(Playback& playback) const {
    SlowestCall slowest(playback.tasks(), playback.symbols(), input_.view, function_);
    return PlayThen(playback, slowest, [&] {
      return slowest.Explain().and_then([&](const Explanation& found) { return Print(found); });
    });
  }

  [[nodiscard]] Result<> Print(const Explanation& explanation) const {
    return input_.Print(format_ == "json" ? explanation.Json() : explanation.Text(input_.file));
  }

  ViewArguments input_;
  std::string function_;
  std::string format_ = "text";
};

}  // namespace

std::unique_ptr<Command> MakeExplainCommand() { return std::make_unique<ExplainCommand>(); }

}  // namespace auxreel
