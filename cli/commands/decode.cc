#include <algorithm>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/run.h"
#include "proto/perfdata/attrs.h"
#include "proto/perfdata/replay.h"
#include "recorder/options/ineffective_options.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

bool NeedsDecoding(const Session& session) {
  return session.pt || std::ranges::any_of(session.events, DefersCallchains, &EventInfo::attr);
}

class DecodeCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Prints the events of a recording in time order, with its trace decoded. With --format "
        "perf it also converts a new, foreign or damaged file to one that perf 6.1 reads.");
    arguments.Positional("FILE", file_, "a perf.data of any kind, or '-' for standard input");
    arguments.Value("-o,--output", "OUT", to_.path, "a file to write, instead of standard output");
    arguments.Flag("-z,--compress", to_.compress, "compress the records of a perf.data with zstd");
    arguments.Flag("--no-code", to_.no_code, "leave names out of a perf.data");
    DeclareOptions(
        arguments, options_,
        option_set::kDecode | option_set::kBare | option_set::kOutput | option_set::kFilter);
    arguments.Example("auxreel decode perf.data --itrace=cr --symbol 'sqlite3*'",
                      "Print the calls and returns of some functions.");
    arguments.Example("auxreel decode perf.data --itrace=i100us --format perf -o samples.data",
                      "Turn trace into samples for 'perf report'.");
    arguments.Example("auxreel decode --raw trace.pt --image libapp.so@0x7f2a1c000000 --itrace=be",
                      "Decode a bare PT buffer.");
  }

  Result<int> Run() override {
    const bool perf = options_.output.format == OutputFormat::kPerf;
    AUXREEL_TRY(CheckOutput(options_.output, to_, /*live=*/false));
    AUXREEL_TRY(CheckNotInput(to_.path, file_, options_));
    AUXREEL_TRY(CheckLetters(options_));
    AUXREEL_ASSIGN(Input input, OpenFileInput(file_, options_));
    if (input.replay != nullptr) {
      const auto session = input.replay->session();
      AUXREEL_TRY(CheckOutputFits(options_.output, *session));
      std::ranges::for_each(DescribeIneffectiveLetters(options_, *session), Notice);
    }
    if (perf && options_.filter.empty() && input.replay != nullptr &&
        !NeedsDecoding(*input.replay->session())) {
      // With nothing to decode, a copy keeps all that the file holds.
      AUXREEL_TRY(CopyToOutput(input, to_));
      return 0;
    }
    AUXREEL_ASSIGN(Playback playback, Playback::Of(std::move(input), options_));
    AUXREEL_TRY(PlayToOutput(playback, options_, to_));
    return 0;
  }

 private:
  RecordingSpec options_;
  std::string file_;
  Destination to_;
};

}  // namespace

std::unique_ptr<Command> MakeDecodeCommand() { return std::make_unique<DecodeCommand>(); }

}  // namespace auxreel
