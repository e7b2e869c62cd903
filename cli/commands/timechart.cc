#include <algorithm>

#include "base/escape.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/run.h"
#include "cli/views/view_arguments.h"
#include "decoder/analysis/timechart/builder.h"
#include "decoder/output/timechart/formats.h"

namespace auxreel {
namespace {

// As in perf, a number without a unit is in nanoseconds.
Result<std::chrono::nanoseconds> ParseTime(std::string_view text) {
  return ParseDuration(ParseUnsigned(text, 10) ? std::string(text) + "ns" : text);
}

class TimechartCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Draws what each CPU and each task did over time: running, waiting and blocked, wake-ups, "
        "C-states, frequency and I/O. It reads recordings made with --sched, --power or --io, and "
        "those of 'perf timechart record'.");
    input_.DeclareFiles(arguments);
    arguments.Choice("--format", "svg|json", format_, "a picture, or the totals");
    DeclareRows(arguments);
    DeclareIo(arguments);
    DeclareOptions(arguments, input_.recording, option_set::kSymfs);
    arguments.Example("auxreel timechart perf.data -o chart.svg", "Draw a chart for a browser.");
    arguments.Example("auxreel timechart perf.data -p api --from 1.2s --to 1.3s -o api.svg",
                      "Look closely at one program.");
  }

  Result<int> Run() override {
    if (options_.power_only && options_.tasks_only) {
      return Fail(ErrorKind::kUsage, "-P and -T leave nothing to draw.\nGive one of them.");
    }
    if (options_.from && options_.to && *options_.to <= *options_.from) {
      return Fail(ErrorKind::kUsage, "--to must be later than --from.");
    }
    AUXREEL_TRY(CheckOptions());
    if (format_ == "svg") AUXREEL_TRY(CheckNotTerminal(input_.output));
    AUXREEL_TRY(CheckNotInput(input_.output, input_.file, input_.recording));
    AUXREEL_TRY(CheckWritable(input_.output));
    AUXREEL_ASSIGN(Playback playback,
                   Playback::Of(OpenFileInput(input_.file, input_.recording), input_.recording));
    playback.decode_options().itrace = {};  // Nothing is drawn from trace.
    Analysis analysis = input_.Analyze(playback);
    auto& builder = analysis.Add<timechart::Builder>(options_);
    Result<> played = Play(playback, analysis);
    if (!played && played.error().kind != ErrorKind::kDamaged) return Failure(played.error());

    timechart::Chart& chart = builder.chart();
    if (const Result<> checked = CheckContent(chart); !checked) {
      return Failure(played ? checked.error() : played.error());
    }
    const std::string text =
        format_ == "svg" ? DrawSvg(chart, options_) : WriteJson(chart, options_);
    const Result<> written = WriteOutput(input_.output, [&](ByteSink& sink) {
      return sink.Write(AsBytes(text)).and_then([&] { return played; });
    });
    for (const std::string& sentence : Sentences(chart.coverage)) Notice(sentence);
    return written.map([] { return 0; });
  }

 private:
  void DeclareRows(Arguments& arguments) {
    arguments.Group("What to draw");
    arguments.Flag("-P,--power-only", options_.power_only, "only the CPUs");
    arguments.Flag("-T,--tasks-only", options_.tasks_only, "only the tasks");
    arguments.Value("-p,--process", "NAME|PID", options_.processes,
                    "only these tasks; may be repeated");
    arguments.Value("-n,--proc-num", "N", options_.min_tasks, "at least this many tasks (15)");
    arguments.Add(
        {"-w,--width", "PIXELS", "the width of the picture (1000)", [this](std::string_view text) {
           return ParseNumber(text, 400, 100'000).map([this](std::uint64_t width) {
             options_.width = static_cast<unsigned>(width);
           });
         }});
    arguments.Flag("-t,--topology", options_.topology, "order the CPUs by package and core");
    arguments.Add({"--highlight", "TIME|NAME",
                   "mark runs longer than TIME, or those of tasks with NAME in their name",
                   [this](std::string_view text) {
                     options_.highlight_name = text;
                     if (const auto time = ParseTime(text)) options_.highlight_longer = *time;
                     return Result<>();
                   }});
    arguments.Value("--from", "TIME", options_.from, "start this long after the first event");
    arguments.Value("--to", "TIME", options_.to, "end this long after the first event");
  }

  void DeclareIo(Arguments& arguments) {
    const auto time = [](std::chrono::nanoseconds& into) {
      return [&into](std::string_view text) {
        return ParseTime(text).map([&into](std::chrono::nanoseconds parsed) { into = parsed; });
      };
    };
    arguments.Group("I/O");
    arguments.Flag("--io-skip-eagain", options_.io_skip_eagain, "leave out calls that gave EAGAIN");
    arguments.Add({"--io-min-time", "TIME", "draw calls at least this long (1ms)",
                   time(options_.io_min_time)});
    arguments.Add({"--io-merge-dist", "TIME", "join like calls that are this close (1us)",
                   time(options_.io_merge_distance)});
  }

  [[nodiscard]] Result<> CheckOptions() const {
    const timechart::Options usual;
    const GivenOption rows{"-n", options_.min_tasks != usual.min_tasks};
    const GivenOption topology{"-t", options_.topology};
    if (format_ == "json") {
      AUXREEL_TRY(
          Refuse({rows,
                  topology,
                  {"-w", options_.width != usual.width},
                  {"--highlight", !options_.highlight_name.empty()},
                  {"--io-min-time", options_.io_min_time != usual.io_min_time},
                  {"--io-merge-dist", options_.io_merge_distance != usual.io_merge_distance},
                  {"--symfs", !input_.recording.decode.symfs.empty()}},
                 "is for the picture, and --format json gives the totals.\nLeave it out."));
    }
    if (options_.tasks_only) return Refuse({topology}, "orders the CPUs, and -T leaves them out.");
    if (!options_.power_only) return {};
    return Refuse({rows, {"-p", !options_.processes.empty()}, IoOption()},
                  "is for the tasks, and -P leaves them out.");
  }

  // The first that was given, if any.
  [[nodiscard]] GivenOption IoOption() const {
    const timechart::Options usual;
    if (options_.io_skip_eagain) return {"--io-skip-eagain", true};
    if (options_.io_min_time != usual.io_min_time) return {"--io-min-time", true};
    return {"--io-merge-dist", options_.io_merge_distance != usual.io_merge_distance};
  }

  [[nodiscard]] Result<> CheckContent(const timechart::Chart& chart) const {
    if (chart.tasks.empty() && chart.cpus.empty()) {
      return Fail(
          "{} has no scheduler, power or I/O events.\n"
          "Record them with 'auxreel capture -a --sched --power --io -- CMD'.",
          input_.file == "-" ? "standard input" : TerminalText(input_.file));
    }
    if (chart.from >= chart.coverage.last && options_.from) {
      return Fail("--from is past the end of the recording, which lasts {}.",
                  FormatNanoseconds(chart.coverage.Offset(chart.coverage.last)));
    }
    const auto selected = [](const auto& task) { return task.second.selected; };
    if (!options_.processes.empty() && std::ranges::none_of(chart.tasks, selected)) {
      return Fail("no task has the name or number that -p gives.\nList them with --format json.");
    }
    AUXREEL_TRY(Refuse({{"-t", options_.topology && chart.cpus_by_topology.empty()}},
                       "needs the host's topology, which this recording lacks.\nLeave it out."));
    if (chart.has_io_events) return {};
    return Refuse({IoOption()},
                  "needs I/O events, and this recording has none.\nRecord with --io.");
  }

  timechart::Options options_;
  ViewArguments input_;
  std::string format_ = "svg";
};

}  // namespace

std::unique_ptr<Command> MakeTimechartCommand() { return std::make_unique<TimechartCommand>(); }

}  // namespace auxreel
