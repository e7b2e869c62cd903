#include "recorder/input.h"

#include <fcntl.h>

#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/file.h"
#include "decoder/archive/stored_files.h"
#include "decoder/functions/find_function.h"
#include "decoder/program/kernel_copy.h"
#include "proto/perfdata/replay.h"

namespace auxreel {
namespace {

Result<Input> OpenFlightRecorder(const RecordingSpec& options, LiveSettings settings, Input input) {
  if (options.flight.when.empty()) {
    return Fail(ErrorKind::kUsage,
                "--keep, --cooldown and --window are for triggers.\nAdd --when.");
  }
  if (options.emulate) {
    return Fail(ErrorKind::kUsage,
                "triggers do not work with the emulator, where a uprobe cannot fire.\n"
                "Leave out --emulate; without Intel PT, snapshots hold call chains.");
  }
  if (options.duty) {
    return Fail(ErrorKind::kUsage, "a flight recorder runs all the time.\nLeave out --duty.");
  }
  AUXREEL_ASSIGN(const CaptureSpec spec,
                 FlightSpec(options.capture, options.flight, settings.kernel));
  if (settings.programs == nullptr) {
    input.flight = FlightRecorder::Make(options.flight, settings.kernel.queue_bytes, input.files);
    settings.programs = &input.flight->programs();
  }
  AUXREEL_ASSIGN(input.triggers, Triggers::Make(spec, options.flight, settings.kernel, *input.files,
                                                *settings.programs));
  AUXREEL_ASSIGN(input.source, OpenKernelSource(spec, settings.kernel));
  AUXREEL_ASSIGN(input.first, input.source->Next());
  AUXREEL_TRY(input.triggers->Arm(*input.source, *input.first));
  return input;
}

// The slow part comes before any event is live, since nobody drains the rings meanwhile. Only the
// second reading has to be within the time that TEXT_POKE records cover.
void CopyKernelBeforeTrace(const std::shared_ptr<FileOpener>& files, KernelSourceOptions& kernel) {
  const auto copy = std::make_shared<KernelCopy>();
  files->set_kernel_copy(copy);
  kernel.before_enable = [files, copy, earlier = std::move(kernel.before_enable)] {
    *copy = KernelCopy::Make(*files);
    return earlier ? earlier() : Result<>();
  };
  kernel.before_trace = [files, copy] {
    copy->Refresh(*files);
    return Result<>();
  };
}

}  // namespace

Result<FileRange> LocateSymbol(const std::string& file, std::string_view symbol) {
  AUXREEL_ASSIGN(const ElfFunction function, FindFunction(file, symbol));
  return FileRange{function.file_offset, function.size};
}

Result<std::optional<Batch>> Input::Next() {
  if (first) return std::exchange(first, std::nullopt);
  if (!triggers) return source->Next();
  triggers->EndSweep();
  AUXREEL_ASSIGN(std::optional<Batch> batch, source->Next());
  if (batch) triggers->Follow(*batch);
  return batch;
}

SourceStatus Input::Status() const {
  SourceStatus status = source->Status();
  if (triggers) {
    status.queued_bytes = 0;  // They are for the history: no reason to shed a snapshot's trace.
    status.triggers = triggers->Counts();
  }
  return status;
}

std::jthread StartDutyCycle(Source& source, Duty duty) {
  return std::jthread([&source, duty](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any never;
    std::unique_lock lock(mutex);
    for (bool on = true; !stop.stop_requested(); on = !on) {
      source.SetPaused(!on);
      never.wait_for(lock, stop, on ? duty.on : duty.period - duty.on, [] { return false; });
    }
  });
}

void UseStoredFiles(Input& input, const std::string& symfs, const std::string& path) {
  input.files = MakeStoredFiles({.symfs = symfs, .recording = path});
  if (input.replay == nullptr) return;
  input.replay->ListenForAttachments(
      [files = input.files](const Attachment& attachment) { files->OnAttachment(attachment); });
}

Result<Input> OpenFileInput(const std::string& path, const RecordingSpec& options) {
  if (!options.decode.symfs.empty() && !OpenFile(options.decode.symfs, O_PATH | O_DIRECTORY)) {
    return Fail(ErrorKind::kUsage,
                "--symfs: {} is not a folder.\nName the one that holds the recorded programs.",
                options.decode.symfs);
  }
  Input input;
  if (options.bare.raw) {
    AUXREEL_ASSIGN(input.source,
                   OpenBareSource(path, options.bare.cpu_model, options.bare.address_filter));
  } else if (!options.bare.images.empty() || options.bare.cpu_model ||
             !options.bare.address_filter.empty()) {
    return Fail(ErrorKind::kUsage,
                "--image, --cpu-model and --address-filter describe a bare PT buffer.\n"
                "Add --raw; or, for a perf.data, name its programs' folder with --symfs.");
  } else {
    AUXREEL_ASSIGN(auto replay, ReplaySource::Open(path));
    input.replay = replay.get();
    input.source = std::move(replay);
  }
  UseStoredFiles(input, options.decode.symfs, input.replay != nullptr && path != "-" ? path : "");
  return input;
}

Result<Input> OpenLiveInput(const RecordingSpec& options, LiveSettings settings) {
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
  if (!settings.kernel.locate_symbol) settings.kernel.locate_symbol = LocateSymbol;
  Input input{.files = settings.files ? settings.files : MakeLiveFiles(settings.client)};
  if (settings.needs_code && !settings.client) {
    // What is wrong with the options, the source will say.
    const auto use = PlannedPtUse(options, settings.kernel.user_only).value_or(std::nullopt);
    if (use && use->kernel) CopyKernelBeforeTrace(input.files, settings.kernel);
  }
  if (!options.flight.when.empty() || options.flight.NeedsConditions()) {
    return OpenFlightRecorder(options, std::move(settings), std::move(input));
  }
  // A hundred samples a second cost less than waking for each. A ring that is half full still wakes
  // us.
  if (options.history.interval &&
      !PlannedPtUse(options, settings.kernel.user_only).value_or(std::nullopt)) {
    settings.kernel.busy_sweep_interval = std::chrono::milliseconds(50);
  }
  AUXREEL_ASSIGN(input.source, options.emulate
                                   ? OpenEmulatedSource(options.capture)
                                   : OpenKernelSource(options.capture, settings.kernel));
  if (options.duty) input.duty_cycle = StartDutyCycle(*input.source, *options.duty);
  return input;
}

Result<std::optional<PtUse>> PlannedPtUse(const RecordingSpec& options, bool user_only) {
  if (options.emulate) return std::nullopt;
  const auto anywhere = [](const std::string&, std::string_view) {
    return FileRange{.offset = INT64_MAX / 2, .size = 1};  // After any that is given as a number.
  };
  const KernelSourceOptions kernel{.user_only = user_only, .locate_symbol = anywhere};
  AUXREEL_ASSIGN(const CaptureSpec spec, options.flight.when.empty()
                                             ? options.capture
                                             : FlightSpec(options.capture, options.flight, kernel));
  AUXREEL_ASSIGN(std::optional<PtUse> use, PlannedPtUse(spec, kernel));
  if (use && !use->filter.empty()) {
    use->filter.clear();
    for (const CaptureSpec::Event& event : spec.events) use->filter += event.filter;
  }
  return use;
}

}  // namespace auxreel
