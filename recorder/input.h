// Opens what a RecordingSpec names, live or stored, for a Run to read.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/result.h"
#include "kernel-iface/capture/kernel_source.h"
#include "kernel-iface/emulator/emulated_source.h"
#include "kernel-iface/procfs/live_files.h"
#include "proto/event/file_opener.h"
#include "proto/event/source.h"
#include "recorder/flight/flight_recorder.h"
#include "recorder/flight/triggers.h"
#include "recorder/options/recording_spec.h"

namespace auxreel {

class ReplaySource;

// Where a recording's bytes come from, and where the code that they speak of is found.
struct Input {
  std::unique_ptr<Source> source;
  std::shared_ptr<FileOpener> files;
  ReplaySource* replay = nullptr;  // `source`, if that is a perf.data.

  // With triggers, the first sink; unless LiveSettings::programs has one of its own.
  std::unique_ptr<FlightRecorder> flight;

  // They freeze the rings of `source`, so they are destroyed first.
  std::unique_ptr<Triggers> triggers;
  std::optional<Batch> first;  // They were armed with it.

  std::jthread duty_cycle;  // It pauses and resumes `source`, so the same goes for it.

  // The source's next batch, which the triggers have followed.
  Result<std::optional<Batch>> Next();

  // As the Run's sinks see it. Any thread may call it, and source->Stop().
  [[nodiscard]] SourceStatus Status() const;
};

// Pauses and resumes `source` on a thread of its own, which no decoding can delay.
std::jthread StartDutyCycle(Source& source, Duty duty);

// Has the files of `input.replay` found in it, or else under `symfs` or on this host. `path` is the
// recording's, if it has one.
void UseStoredFiles(Input& input, const std::string& symfs, const std::string& path = {});

// A file of PT packets and nothing else, as a recording of one thread, 0, without times.
Result<std::unique_ptr<Source>> OpenBareSource(const std::string& path, std::optional<CpuModel> cpu,
                                               const std::string& address_filter);

// A perf.data or, with --raw, a bare PT buffer. "-" is standard input.
Result<Input> OpenFileInput(const std::string& path, const RecordingSpec& options);

struct LiveSettings {
  KernelSourceOptions kernel;
  std::optional<FileRights> client;  // Whom the recording is for, if that user is not trusted.
  bool needs_code = true;            // False if trace is neither decoded nor stored with its code.

  // With these and `kernel.locate_symbol`, the input itself reads no program.
  std::shared_ptr<FileOpener> files;  // MakeLiveFiles(client)'s.
  ProgramReader* programs = nullptr;
};

// Starts the kernel's events or, with --emulate, the emulator.
Result<Input> OpenLiveInput(const RecordingSpec& options, LiveSettings settings = {});

// Where a function lies in its file, for an address filter.
Result<FileRange> LocateSymbol(const std::string& file, std::string_view symbol);

// How `options` would use the host's PT, if at all. No program is read, so PtUse::filter is the
// text that was given, and its symbols may not exist.
Result<std::optional<PtUse>> PlannedPtUse(const RecordingSpec& options, bool user_only);

}  // namespace auxreel
