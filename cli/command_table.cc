#include <array>

#include "cli/command.h"

namespace auxreel {

// This host.
std::unique_ptr<Command> MakeDoctorCommand();
std::unique_ptr<Command> MakeListCommand();
std::unique_ptr<Command> MakeRoutineCommand();

// Recording.
std::unique_ptr<Command> MakeCaptureCommand();
std::unique_ptr<Command> MakeWatchCommand();

// The service.
std::unique_ptr<Command> MakeStreamCommand();
std::unique_ptr<Command> MakeStartCommand();
std::unique_ptr<Command> MakeStopCommand();
std::unique_ptr<Command> MakeStatusCommand();
std::unique_ptr<Command> MakeSnapshotCommand();

// Files.
std::unique_ptr<Command> MakeDecodeCommand();
std::unique_ptr<Command> MakeDumpCommand();

// Views.
std::unique_ptr<Command> MakeTimechartCommand();
std::unique_ptr<Command> MakeReportCommand();
std::unique_ptr<Command> MakeTopCommand();
std::unique_ptr<Command> MakeExportCommand();
std::unique_ptr<Command> MakeLatencyCommand();
std::unique_ptr<Command> MakeExplainCommand();

// The program itself.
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
      {"export", "a Perfetto timeline, folded stacks, a flame graph or pprof", MakeExportCommand},
      {"latency", "how long the calls of a function took", MakeLatencyCommand},
      {"explain", "why the slowest call was slow, or what a snapshot caught", MakeExplainCommand},
      {"timechart", "a chart of the scheduler, power and I/O", MakeTimechartCommand},

      // The program itself.
      {"manual", "", MakeManualCommand},
      {"help", "this list, or the options of a command", MakeHelpCommand},
  });
  return kCommands;
}

}  // namespace auxreel
