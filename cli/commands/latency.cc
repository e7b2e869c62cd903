
#include "cli/command.h"
#include "cli/views/view_arguments.h"

namespace auxreel {
namespace {

class LatencyCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Times every call of a function in a trace: percentiles, a histogram, and the time by "
        "callee. Calls that touch a gap are counted apart.");
    input_.Declare(arguments);
    arguments.Example("auxreel latency perf.data --func handle_request",
                      "How long requests took, and in what.");
  }

  Result<int> Run() override {
    if (input_.function.empty()) {
      return Fail(ErrorKind::kUsage,
                  "latency needs a function.\nName one with --func; 'auxreel report' lists them.");
    }
    AUXREEL_ASSIGN(Playback playback, input_.OpenWithCallees());
    Analysis analysis = input_.Analyze(playback);
    auto& times = analysis.Add<CallTimes>(input_.function, CallTimes::Keeps::kCallees);
    AUXREEL_TRY(input_.PlayThenWrite(playback, analysis, [&](ByteSink& sink) {
      return times.Summarize().and_then([&](const Latencies& found) {
        return sink.Write(
            AsBytes(input_.format == "json" ? LatencyJson(found) : LatencyText(found)));
      });
    }));
    return 0;
  }

 private:
  FunctionArguments input_;
};

}  // namespace

std::unique_ptr<Command> MakeLatencyCommand() { return std::make_unique<LatencyCommand>(); }

}  // namespace auxreel
