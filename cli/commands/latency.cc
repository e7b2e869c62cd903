#include <algorithm>
#include <array>
#include <functional>

#include "cli/command.h"
#include "cli/views/call_parts.h"
#include "cli/views/live_latency.h"
#include "cli/views/view_arguments.h"

namespace auxreel {
namespace {

class LatencyCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Times every call of a function in a trace: percentiles, a histogram, and the time by "
        "callee. Calls that touch a gap are counted apart.");
    arguments.Describe(
        "Without a file, it times the calls in a running program by uprobes, which needs root and "
        "no Intel PT. -p and -t then name the target, and it prints when that ends, after "
        "--duration, or at Ctrl-C. --func also takes FUNCTION@FILE and usdt:PROVIDER:BEGIN..END.");
    input_.DeclareForCalls(arguments);
    DeclareTarget(arguments);
    arguments.Example("auxreel latency perf.data --func handle_request",
                      "How long requests took, and in what.");
    arguments.Example("sudo auxreel latency -p 1234 --func handle_request --duration 10s",
                      "How long they take now, on any host.");
  }

  Result<int> Run() override {
    if (input_.function.empty()) {
      return Fail(ErrorKind::kUsage,
                  "latency needs a function.\nName one with --func; 'auxreel report' lists them.");
    }
    return input_.file.empty() && input_.inputs.recording.empty() ? TimeTarget() : TimeTrace();
  }

 private:
  // No event is recorded, so of what to record only the target applies.
  void DeclareTarget(Arguments& arguments) {
    constexpr std::array<std::string_view, 4> kNames{"--all-cpus", "--cgroup", "--unit",
                                                     "--duration"};
    arguments.Group("What to time, without a file");
    for (const OptionRow& row : OptionTable(input_.recording)) {
      if (std::ranges::count(kNames, row.option.LongName()) > 0) arguments.Add(row.option);
    }
    arguments.TrailingCommand(input_.recording.capture.command);
  }

  Result<int> TimeTrace() {
    if (input_.recording.capture != CaptureSpec()) {
      return Fail(ErrorKind::kUsage,
                  "a target, a command and --duration are for a running program, not for a file.\n"
                  "Leave out the one or the other. A command goes after '--'.");
    }
    if (!input_.inputs.IsOneRecording()) {
      return WriteLatencySum(input_, std::bind_front(&LatencyCommand::Write, this)).map([] {
        return 0;
      });
    }
    AUXREEL_ASSIGN(Playback playback, input_.OpenWithCallees());
    Analysis analysis = input_.Analyze(playback);
    auto& times = analysis.Add<CallTimes>(input_.function, CallTimes::Keeps::kCallees);
    AUXREEL_TRY(input_.PlayThenWrite(playback, analysis, [&](ByteSink& sink) {
      return times.Summarize().and_then([&](const Latencies& found) { return Write(found, sink); });
    }));
    return 0;
  }

  Result<int> TimeTarget() {
    RecordingSpec& options = input_.recording;
    options.capture.pids = options.filter.pids;
    options.capture.tids = options.filter.tids;
    if (!options.HasTarget()) {
      return Fail(ErrorKind::kUsage,
                  "there is nothing to time.\n"
                  "Name a FILE, or a target: -p PID, -t TID, -a, --cgroup, --unit or -- CMD.");
    }
    AUXREEL_TRY(RefuseWhatNeedsAFile());
    AUXREEL_TRY(CheckWritable(input_.output));
    AUXREEL_ASSIGN(const LiveLatencies found, TimeEveryCall(options.capture, input_.function));
    AUXREEL_TRY(
        WriteOutput(input_.output, [&](ByteSink& sink) { return Write(found.latencies, sink); }));
    return found.exit_status;
  }

  [[nodiscard]] Result<> RefuseWhatNeedsAFile() const {
    const auto& [raw, images, cpu_model, address_filter] = input_.recording.bare;
    const DecodeSpec& decode = input_.recording.decode;
    const EventFilter& filter = input_.recording.filter;
    return Refuse({{"--from", input_.view.from.has_value()},
                   {"--to", input_.view.to.has_value()},
                   {"--since", input_.inputs.since.has_value()},
                   {"--until", input_.inputs.until.has_value()},
                   {"--socket", !input_.inputs.socket.empty()},
                   {"--inline", input_.view.inlined},
                   {"--itrace", decode.itrace.has_value()},
                   {"--jobs", decode.jobs.has_value()},
                   {"--symfs", !decode.symfs.empty()},
                   {"--raw", raw},
                   {"--image", !images.empty()},
                   {"--cpu-model", cpu_model.has_value()},
                   {"--address-filter", !address_filter.empty()},
                   {"--event", !filter.events.empty()},
                   {"--comm", !filter.comms.empty()},
                   {"--dso", !filter.dsos.empty()},
                   {"--symbol", !filter.symbols.empty()}},
                  "is for a file, and a running program is timed by uprobes.\n"
                  "Leave it out, or record a trace with 'auxreel capture'.");
  }

  [[nodiscard]] Result<> Write(const Latencies& found, ByteSink& sink) const {
    return sink.Write(AsBytes(input_.format == "json" ? LatencyJson(found) : LatencyText(found)));
  }

  FunctionArguments input_;
};

}  // namespace

std::unique_ptr<Command> MakeLatencyCommand() { return std::make_unique<LatencyCommand>(); }

}  // namespace auxreel
