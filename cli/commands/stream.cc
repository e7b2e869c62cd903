#include "cli/command.h"
#include "cli/output.h"
#include "cli/remote.h"
#include "cli/run.h"
#include "cli/signals.h"
#include "recorder/options/ineffective_options.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

std::string DescribeTotals(const Value& end) {
  LossLedger ledger{.samples = end["samples"].number(), .trace_bytes = end["trace_bytes"].number()};
  for (const auto& [key, member] : kLossCounts) ledger.*member = end[key].number();
  for (std::size_t cause = 0; cause < ledger.gaps.size(); ++cause) {
    ledger.gaps[cause] = end["gaps"][kGapCauseNames[cause]].number();
  }
  return DescribeSummary(ledger);
}

// The daemon speaks pipe format, so a seekable file is made by reading that back as it comes.
Result<> SaveAsPerfData(Stream& stream, OutputFile& file, const Destination& to) {
  LossLedger ledger;
  return ReplayStream(stream, [&](Input input) { return CopyRaw(input, file, to, ledger); });
}

class StreamCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "With a NAME, subscribes to one of the daemon's recordings; --event, --pid and --tid then "
        "select from it. Without, asks the daemon for a private recording, which ends with this "
        "command. Ctrl-C ends the stream in order.");
    arguments.OptionalPositional("NAME", name_, "a recording, as 'auxreel status' lists them");
    DeclareSocket(arguments, socket_);
    arguments.Value("-o,--output", "FILE", to_.path, "a file to write, instead of standard output");
    arguments.Flag("-z,--compress", to_.compress, "write the stream compressed with zstd");
    arguments.Flag("--no-code", to_.no_code, "leave names out of the perf.data that -o names");
    DeclareOptions(arguments, options_,
                   option_set::kWhat | option_set::kTriggers | option_set::kItrace |
                       option_set::kJobs | option_set::kOutput | option_set::kFilter |
                       option_set::kProfileStream,
                   &given_);
    arguments.Example("auxreel stream api --symbol 'handle_*'",
                      "Print some of the calls in the recording 'api'.");
    arguments.Example(
        "auxreel stream -e cpu-clock -g -p 1234 --duration 1s --format perf | perf script -i -",
        "Sample a process for a second, and have perf print the samples as they come.");
  }

  Result<int> Run() override {
    const bool perf = options_.output.format == OutputFormat::kPerf;
    const bool seekable = perf && !IsStandardOutput(to_.path);
    if (perf || to_.compress) AUXREEL_TRY(CheckNotTerminal(to_.path));
    AUXREEL_TRY(CheckFormat(options_.output));
    AUXREEL_TRY(CheckLetters(options_));
    if (to_.no_code && !seekable) {
      return Fail(ErrorKind::kUsage,
                  "--no-code is for a perf.data file.\nAdd --format perf and -o FILE, or pipe the "
                  "stream into 'auxreel decode - --format perf --no-code'.");
    }
    const OutputPlan plan{.file = {.live = true, .recording = perf}};
    AUXREEL_TRY(CheckWritable(to_.path, plan.file));
    AUXREEL_ASSIGN(Stream stream, Open(to_.compress && !seekable && !to_.path.ends_with(".zst")));
    if (stream.reply()["emulated"].flag())
      Notice("this recording is emulated: its times are simulated");
    for (const Value& notice : stream.reply()["notices"].items) Notice(notice.text);
    stream.OnNotice(Notice);

    const SignalWatcher watcher({.stop = [&stream] { stream.AskToEnd(); }});
    const auto write = [&](OutputFile& file) {
      return seekable ? SaveAsPerfData(stream, file, to_) : CopyStream(stream, file);
    };
    const Result<> copied = WriteOutput(to_.path, write, plan);
    const Value& end = stream.end();
    if (copied && !end["reason"].text.empty()) Notice("the recording ended: " + end["reason"].text);
    if (!end.null()) Notice(DescribeTotals(end));
    AUXREEL_TRY(copied);
    return 0;
  }

 private:
  Result<Stream> Open(bool compressed) {
    Value parameters = given_;
    parameters.Set("format", Value::Text(NameOf(options_.output.format)));
    if (compressed) parameters.Set("compression", Value::Text("zstd"));
    if (name_.empty() && !options_.HasTarget()) {
      return Fail(
          ErrorKind::kUsage,
          "there is nothing to stream.\nName one of the daemon's recordings (see 'auxreel "
          "status'), or a target: -p PID, -t TID, -a, -C CPUS, --cgroup PATH or --unit NAME.");
    }
    if (name_.empty()) return Client(socket_).Record(std::move(parameters));
    if (options_.HasWhat() || options_.flight.NeedsConditions() || options_.decode.itrace ||
        options_.decode.jobs) {
      return Fail(ErrorKind::kUsage,
                  "what '{}' records and decodes was settled when it started.\nSelect from it with "
                  "--event, --pid, --tid, --comm, --dso or --symbol; or leave out the name, for a "
                  "recording of your own.",
                  name_);
    }
    return Client(socket_).Subscribe(name_, std::move(parameters));
  }

  RecordingSpec options_;
  Value given_ = Value::Object();
  std::string name_;
  std::string socket_;
  Destination to_;
};

}  // namespace

std::unique_ptr<Command> MakeStreamCommand() { return std::make_unique<StreamCommand>(); }

}  // namespace auxreel
