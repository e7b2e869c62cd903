#include "cli/command.h"
#include "cli/output.h"
#include "cli/run.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

class CaptureCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Records in this process, until the target exits, --duration has passed or Ctrl-C is "
        "pressed. Trace is stored raw unless --itrace or another format is given. With a command, "
        "the exit status is the command's.");
    arguments.Value("-o,--output", "FILE", to_.path,
                    "perf.data by default, with the previous one kept as perf.data.old; standard "
                    "output for '-', and for the formats text and jsonl");
    arguments.Flag("-z,--compress", to_.compress, "compress the records of a perf.data with zstd");
    arguments.Flag("--no-code", to_.no_code, "leave code and names out of the file");
    options_.output.format = OutputFormat::kPerf;
    DeclareOptions(arguments, options_,
                   option_set::kWhat | option_set::kEmulate | option_set::kItrace |
                       option_set::kJobs | option_set::kOutput | option_set::kFilter);
    arguments.TrailingCommand(options_.capture.command);
    arguments.Example("auxreel capture -- sqlite3 :memory: 'select 1'",
                      "Trace a command with Intel PT, or sample it on a host that has none.");
    arguments.Example("auxreel capture --emulate --itrace=cr --format text -- ls",
                      "Print every call and return of a command, on any host.");
    arguments.Example("auxreel capture -e cpu-clock -g -p 1234 --duration 10s -o api.data",
                      "Sample a running process with call chains.");
  }

  Result<int> Run() override {
    const bool perf = options_.output.format == OutputFormat::kPerf;
    const bool raw = perf && !options_.decode.itrace && options_.filter.empty();
    if (perf && to_.path.empty()) to_.path = "perf.data";
    AUXREEL_TRY(CheckOutput(options_.output, to_, /*live=*/true));
    AUXREEL_TRY(CheckNotCommandFile(to_.path, options_.capture.command));
    if (raw && options_.decode.jobs) {
      return Fail(ErrorKind::kUsage,
                  "-j is for decoding, and this capture stores its trace raw.\n"
                  "Add --itrace, or give -j to 'auxreel decode'.");
    }

    if (raw) {
      LiveSettings settings{.needs_code = !to_.no_code};
      // Nobody is waiting for the trace, and every flush would leave a small hole in it.
      settings.kernel.trace_flush_interval = {};
      AUXREEL_ASSIGN(Input input, OpenLiveInput(options_, settings));
      AUXREEL_TRY(CopyToOutput(input, to_));
      return input.source->Status().exit_status.value_or(0);
    }
    AUXREEL_ASSIGN(Playback playback, Playback::Of(OpenLiveInput(options_), options_));
    AUXREEL_TRY(PlayToOutput(playback, options_, to_));
    return playback.input().source->Status().exit_status.value_or(0);
  }

 private:
  RecordingSpec options_;
  Destination to_;
};

}  // namespace

std::unique_ptr<Command> MakeCaptureCommand() { return std::make_unique<CaptureCommand>(); }

}  // namespace auxreel
