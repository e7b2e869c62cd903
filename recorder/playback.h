// One input, decoded and filtered into one EventSink: a Run with a Reader, as the commands use it.
// Owned by the thread that calls Into().
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"
#include "decoder/reader.h"
#include "recorder/input.h"
#include "recorder/options/recording_spec.h"
#include "recorder/run.h"

namespace auxreel {

class Playback {
 public:
  // `default_letters` stand in for --itrace.
  static Result<Playback> OfFile(const std::string& path, const RecordingSpec& options,
                                 std::string_view default_letters = kDefaultItrace);
  static Result<Playback> Live(const RecordingSpec& options,
                               std::string_view default_letters = kDefaultItrace);
  static Result<Playback> Of(Input input, const RecordingSpec& options,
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
