#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"
#include "proto/event/events.h"
#include "recorder/input.h"
#include "recorder/options/recording_spec.h"
#include "recorder/programs.h"

namespace auxreel {

// Takes things that the user should know and that are no failure.
using NoticeSink = std::function<void(std::string_view)>;

// One input, decoded and filtered into one sink, on the caller's thread.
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
  [[nodiscard]] TaskTable& tasks() const { return programs_->tasks; }
  [[nodiscard]] Symbolizer& symbols() const { return programs_->symbols; }

  [[nodiscard]] Input& input() { return input_; }
  [[nodiscard]] DecodeOptions& decode_options() { return decode_; }

  // Runs the input to its end and finishes the sink, also when the input is damaged. Once only.
  Result<> Into(EventSink& sink, const NoticeSink& notice);

  // After Into(). It counts what the filter held back too.
  [[nodiscard]] const LossLedger& summary() const { return summary_; }

 private:
  Playback(Input input, const DecodeOptions& decode, EventFilter filter);

  Input input_;
  DecodeOptions decode_;
  EventFilter filter_;
  std::unique_ptr<Programs> programs_;
  LossLedger summary_;
};

}  // namespace auxreel
