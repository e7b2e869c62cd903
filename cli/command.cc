#include "cli/command.h"

#include <unistd.h>

#include <array>

#include "base/file.h"
#include "base/message.h"

namespace auxreel {

std::unique_ptr<Command> MakeDoctorCommand();
std::unique_ptr<Command> MakeListCommand();
std::unique_ptr<Command> MakeRoutineCommand();
std::unique_ptr<Command> MakeCaptureCommand();
std::unique_ptr<Command> MakeWatchCommand();
std::unique_ptr<Command> MakeStreamCommand();
std::unique_ptr<Command> MakeStartCommand();
std::unique_ptr<Command> MakeStopCommand();
std::unique_ptr<Command> MakeStatusCommand();
std::unique_ptr<Command> MakeSnapshotCommand();
std::unique_ptr<Command> MakeDecodeCommand();
std::unique_ptr<Command> MakeDumpCommand();
std::unique_ptr<Command> MakeTimechartCommand();
std::unique_ptr<Command> MakeReportCommand();
std::unique_ptr<Command> MakeTopCommand();
std::unique_ptr<Command> MakeExportCommand();
std::unique_ptr<Command> MakeLatencyCommand();
std::unique_ptr<Command> MakeExplainCommand();
std::unique_ptr<Command> MakeDiffCommand();
std::unique_ptr<Command> MakePushCommand();
std::unique_ptr<Command> MakeAnnotateCommand();
std::unique_ptr<Command> MakeManualCommand();
std::unique_ptr<Command> MakeHelpCommand();

std::span<const CommandInfo> Commands() {
  static constexpr auto kCommands = std::to_array<CommandInfo>({
      // This host.
      {"doctor", "what this host can record, and why not the rest", MakeDoctorCommand},
      {"list", "the events that this host offers", MakeListCommand},
      {"self-test-routine", "", MakeRoutineCommand},

      // Recording.
      {"capture", "record a command, a process or CPUs to a file, without the daemon",
       MakeCaptureCommand},
      {"watch", "a flight recorder: keep the moments before a trigger", MakeWatchCommand},

      // The service.
      {"stream", "print a recording of the daemon's as it happens", MakeStreamCommand},
      {"start", "start a recording in the daemon", MakeStartCommand},
      {"stop", "stop a recording of the daemon's", MakeStopCommand},
      {"status", "the daemon's recordings, with what each stage has dropped", MakeStatusCommand},
      {"snapshot", "a snapshot, now, from one of the daemon's flight recorders",
       MakeSnapshotCommand},

      // Files.
      {"decode", "print or convert the events of a file, with its trace decoded",
       MakeDecodeCommand},
      {"dump", "the header, records and PT packets of a file, with offsets", MakeDumpCommand},

      // Views.
      {"report", "functions by time, or the call tree", MakeReportCommand},
      {"top", "functions by time, live", MakeTopCommand},
      {"export", "a timeline, a flame graph, pprof, coverage, or counts for other tools",
       MakeExportCommand},
      {"latency", "how long the calls of a function took", MakeLatencyCommand},
      {"explain", "why the slowest call was slow, or what a snapshot caught", MakeExplainCommand},
      {"annotate", "a function's source or instructions, with how often each ran",
       MakeAnnotateCommand},
      {"timechart", "a chart of the scheduler, power and I/O", MakeTimechartCommand},
      {"diff", "what got dearer or cheaper, by function", MakeDiffCommand},
      {"push", "send profiles to an OpenTelemetry Collector or to Pyroscope", MakePushCommand},

      // The program itself.
      {"manual", "", MakeManualCommand},
      {"help", "this list, or the options of a command", MakeHelpCommand},
  });
  return kCommands;
}

Result<CommandInfo> FindCommand(std::string_view name) {
  std::vector<std::string_view> known;
  for (const CommandInfo& info : Commands()) {
    if (info.name == name) return info;
    if (!info.summary.empty()) known.push_back(info.name);
  }
  return Fail(ErrorKind::kUsage, "'{}' is not a command.\n{}", name, SuggestSpelling(name, known));
}

Arguments ArgumentsOf(const CommandInfo& info, Command& command) {
  Arguments arguments(fmt::format("auxreel {}", info.name), std::string(info.summary));
  command.Declare(arguments);
  return arguments;
}

void Notice(std::string_view text) { PrintMessage("auxreel", text); }

Result<int> Print(std::string_view text) {
  return WriteAll(STDOUT_FILENO, AsBytes(text)).map([] { return 0; });
}

}  // namespace auxreel
