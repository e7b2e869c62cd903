// The only loop that reads a recording: takes batches from an input until it ends, and gives each
// to every sink, in order. The commands and the daemon differ only in their sinks.
//
//   Source → Run → sinks                       as a rule
//   Source → Run → FlightRecorder → sinks      with triggers: side-band, and each snapshot's window
//
// Threads: owned by the one that calls Pump(), where the sinks and the hooks run. Any other may
// stop the input's source; the tail is still delivered.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "decoder/reader.h"
#include "proto/event/source.h"
#include "recorder/input.h"

namespace auxreel {

// Takes things that the user should know and that are no failure.
using NoticeSink = std::function<void(std::string_view)>;

struct RunHooks {
  // The one way out for the notices of the source, the flight recorder and every sink.
  NoticeSink notice;

  // Called before each wait for a batch, after the notices: the time for sinks to join and leave.
  // False ends the run. Without it, the run ends with its last sink.
  std::function<bool()> go_on;

  // Sees each batch just before the sinks do, without a copy.
  std::function<void(const Batch&)> peek;
};

class Run {
 public:
  Run(Input& input, RunHooks hooks) : input_(input), hooks_(std::move(hooks)) {}

  // Before Pump(), or from `go_on`. A sink that fails is removed by the run itself.
  void Add(BatchSink& sink) { sinks_.push_back(&sink); }

  // Finishes a sink that is still there. The others go on.
  void Remove(BatchSink& sink, const Result<>& outcome = {});

  // Blocks until the end, and finishes all the sinks. Returns the first error, of the source or of
  // a sink; but damaged input, all of which was delivered, gives way to a later one.
  Result<> Pump();

 private:
  bool GoesOn();
  void Deliver(Batch batch);
  void PassNotices();
  void Keep(const Result<>& result);

  Input& input_;
  const RunHooks hooks_;
  std::vector<BatchSink*> sinks_;
  Result<> result_;
};

// One input, decoded and filtered into one EventSink: a Run with a Reader, as the commands use it.
class Playback {
 public:
  // Passes on a failure to open `input`. `default_letters` stand in for --itrace.
  static Result<Playback> Of(Result<Input> input, const RecordingSpec& options,
                             std::string_view default_letters = kDefaultItrace);

  // As of the event that the sink is being given.
  [[nodiscard]] TaskTable& tasks() const { return reader_->tasks(); }
  [[nodiscard]] Symbolizer& symbols() const { return reader_->symbols(); }
  [[nodiscard]] const LossLedger& ledger() const { return reader_->ledger(); }

  [[nodiscard]] Input& input() { return input_; }
  [[nodiscard]] DecodeOptions& decode_options() { return decode_; }

  // Runs the input to its end and finishes the sink, also when the input is damaged. Once only.
  Result<> Into(EventSink& sink, const NoticeSink& notice);

 private:
  Playback(Input input, const DecodeOptions& decode, EventFilter filter);

  Input input_;
  DecodeOptions decode_;
  EventFilter filter_;
  std::unique_ptr<Reader> reader_;
};

}  // namespace auxreel
