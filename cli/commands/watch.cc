#include "cli/command.h"
#include "cli/run.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

constexpr const char* kEmulateHelp = "refused: uprobes do not work in an emulated program";

class WatchCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "A flight recorder in this process. It keeps the latest Intel PT trace, or call-chain "
        "samples on a host without it, and writes them to DIR/snapshot-N.data each time a trigger "
        "fires or it gets SIGUSR2. It ends when its target does.");
    arguments.Value("-o,--output", "DIR", options_.flight.folder, "the folder for snapshots");
    arguments.Add(Named("--max-disk", "SIZE", "what the snapshots may take in all; 1G by default",
                        SizeInto(max_disk_)));
    arguments.Flag("--emulate", options_.emulate, kEmulateHelp);
    DeclareOptions(arguments, options_, option_set::kWhat | option_set::kTriggers);
    arguments.TrailingCommand(options_.capture.command);
    arguments.Example("sudo auxreel watch -p 1234 --when 'handle_request > 5ms' -o slow",
                      "Keep what led up to each slow request; 'auxreel explain' reads the files.");
    arguments.Example("sudo auxreel watch --when signal:SEGV,ABRT -o crashes -- ./server",
                      "Keep the last moments of a program that crashes.");
  }

  Result<int> Run() override {
    FlightOptions& flight = options_.flight;
    if (flight.folder.empty()) {
      return Fail(ErrorKind::kUsage, "snapshots need a folder.\nName one with -o DIR.");
    }
    if (max_disk_ != 0) flight.max_disk = max_disk_;
    if (flight.when.empty()) flight.when.push_back({.text = "manual"});
    AUXREEL_ASSIGN(Input input, OpenLiveInput(options_));
    {
      const Supervisor supervisor(input);
      AUXREEL_TRY(auxreel::Run(input, {.notice = Notice}).Pump());
    }
    const SourceStatus status = input.Status();
    const TriggerStatus& counts = *status.triggers;
    Notice(DescribeTriggers(counts));
    return counts.failed != 0 ? 1 : status.exit_status.value_or(0);
  }

 private:
  RecordingSpec options_;
  std::uint64_t max_disk_ = 0;
};

}  // namespace

std::unique_ptr<Command> MakeWatchCommand() { return std::make_unique<WatchCommand>(); }

}  // namespace auxreel
