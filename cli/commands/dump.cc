#include "cli/command.h"
#include "cli/dump/file_dump.h"
#include "cli/output.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

class DumpCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Lists what a recording holds, in the order in which it was written and with offsets: the "
        "header, the events, every record and every PT packet.");
    arguments.Positional("FILE", file_, "a perf.data of any kind, or '-' for standard input");
    arguments.Flag("--stats", counts_only_, "count the records, samples and packets instead");
    arguments.Value("-o,--output", "OUT", path_, "a file to write, instead of standard output");
    DeclareOptions(arguments, options_, option_set::kBare);
    arguments.Example("auxreel dump perf.data --stats", "Count records and packets by type.");
    arguments.Example("auxreel dump --raw trace.pt", "List the packets of a bare PT buffer.");
  }

  Result<int> Run() override {
    if (!options_.bare.images.empty() || !options_.bare.address_filter.empty()) {
      return Fail(ErrorKind::kUsage,
                  "dump lists packets and follows no code.\n"
                  "Leave out --image and --address-filter, or use 'auxreel decode'.");
    }
    if (options_.bare.cpu_model && !options_.bare.raw) {
      return Fail(ErrorKind::kUsage,
                  "--cpu-model describes a bare PT buffer; a perf.data names its own CPU.\n"
                  "Add --raw, or leave it out.");
    }
    AUXREEL_TRY(CheckNotInput(path_, file_, options_));
    AUXREEL_TRY(CheckWritable(path_));
    AUXREEL_TRY(WriteOutput(path_, [&](ByteSink& sink) {
      return options_.bare.raw ? DumpBareTrace(file_, options_.bare.cpu_model, counts_only_, sink)
                               : DumpPerfData(file_, counts_only_, sink);
    }));
    return 0;
  }

 private:
  RecordingSpec options_;
  std::string file_;
  std::string path_;
  bool counts_only_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeDumpCommand() { return std::make_unique<DumpCommand>(); }

}  // namespace auxreel
