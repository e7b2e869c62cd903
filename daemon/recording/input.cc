#include "daemon/recording/input.h"

#include "daemon/recording/bare_source.h"
#include "daemon/recording/duty_cycle.h"
#include "decoder/code/stored_files.h"
#include "decoder/symbols/find_function.h"
#include "proto/perfdata/replay.h"

namespace auxreel {
namespace {

Result<FileRange> LocateSymbol(const std::string& file, std::string_view symbol) {
  AUXREEL_ASSIGN(const ElfFunction function, FindFunction(file, symbol));
  return FileRange{function.file_offset, function.size};
}

}  // namespace

Result<Input> OpenFileInput(const std::string& path, const RecordingOptions& options) {
  Input input;
  StoredFilesOptions stored{.symfs = options.symfs};
  if (options.raw) {
    AUXREEL_ASSIGN(input.source, OpenBareSource(path, options.cpu_model));
  } else if (!options.images.empty() || options.cpu_model) {
    return Fail(ErrorKind::kUsage,
                "--image and --cpu-model describe a bare PT buffer.\n"
                "Add --raw; or, for a perf.data, name its programs' folder with --symfs.");
  } else {
    AUXREEL_ASSIGN(auto replay, ReplaySource::Open(path));
    if (path != "-") stored.recording = path;
    stored.attachments = replay->attachments();
    input.replay = replay.get();
    input.source = std::move(replay);
  }
  input.files = MakeStoredFiles(std::move(stored));
  return input;
}

Result<Input> OpenLiveInput(const RecordingOptions& options, LiveSettings settings) {
  if (options.emulate && options.capture.command.empty()) {
    return Fail(ErrorKind::kUsage,
                "--emulate runs a command, and cannot attach to one that is running.\n"
                "Name it after the options: --emulate -- CMD");
  }
  if (!options.HasTarget()) {
    return Fail(
        ErrorKind::kUsage,
        "there is nothing to record.\n"
        "Name a target: -- CMD, -p PID, -t TID, -a, -C CPUS, --cgroup PATH or --unit NAME.");
  }
  if (options.emulate && options.duty) {
    return Fail(ErrorKind::kUsage,
                "an emulated program is traced whole.\nLeave out the duty cycle.");
  }
  settings.kernel.locate_symbol = LocateSymbol;
  Input input{.files = MakeLiveFiles(std::move(settings.client))};
  AUXREEL_ASSIGN(input.source, options.emulate
                                   ? OpenEmulatedSource(options.capture, settings.emulator)
                                   : OpenKernelSource(options.capture, settings.kernel));
  if (options.duty) input.source = WithDutyCycle(std::move(input.source), *options.duty);
  return input;
}

Result<std::optional<PtUse>> PlannedPtUse(const RecordingOptions& options, bool user_only) {
  if (options.emulate) return std::nullopt;
  return PlannedPtUse(options.capture, {.user_only = user_only, .locate_symbol = LocateSymbol});
}

}  // namespace auxreel
