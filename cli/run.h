// What the commands that record or read a recording have in common. For the main thread.
#pragma once

#include <string>

#include "base/result.h"
#include "cli/signals.h"
#include "proto/perfdata/output_file.h"
#include "recorder/run.h"

namespace auxreel {

// For as long as it lives, Ctrl-C ends a live input in order and SIGUSR2 takes a snapshot; the
// progress through a file is shown if standard error is a terminal and standard output is not.
class Supervisor {
 public:
  explicit Supervisor(Input& input);

 private:
  // Erases the line of progress, once the watcher can no longer write it.
  struct ProgressLine {
    ~ProgressLine();
    bool shown = false;
  };

  ProgressLine progress_;
  SignalWatcher watcher_;
};

// Playback::Into(), under a Supervisor and with notices on standard error.
Result<> Play(Playback& playback, EventSink& sink);

// What -o, -z and --no-code say.
struct Destination {
  std::string path;
  bool compress = false;
  bool no_code = false;
};

// Refuses what `output` would ignore, before anything is recorded or read.
Result<> CheckFormat(const OutputOptions& output);

// The same with a destination, which must be writable.
Result<> CheckOutput(const OutputOptions& output, const Destination& to, bool live);

// Plays in the format that `options` name, and prints the summary.
Result<> PlayToOutput(Playback& playback, const RecordingSpec& options, const Destination& to);

// Writes `input` as a perf.data with its trace undecoded.
Result<> CopyRaw(Input& input, OutputFile& file, const Destination& to, LossLedger& ledger);

// The same to `to.path`, under a Supervisor, and prints the summary.
Result<> CopyToOutput(Input& input, const Destination& to);

}  // namespace auxreel
