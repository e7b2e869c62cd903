// What the commands of the views share: their options, and playing a file into an Analysis. Used on
// the main thread.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>

#include "base/result.h"
#include "cli/history/view_inputs.h"
#include "cli/output.h"
#include "decoder/analysis/views/profiler.h"
#include "decoder/output/views/formats.h"
#include "recorder/options/arguments.h"
#include "recorder/options/option_table.h"
#include "recorder/run.h"

namespace auxreel {

struct ViewArguments {
  ViewInputs inputs;
  std::string file;  // The one that Open() reads.
  std::string output;
  RecordingSpec recording;
  ViewOptions view;
  Weight weight = Weight::kCpu;

  // FILE and -o. Declare the command's own options next, and then the rest.
  void DeclareFiles(Arguments& arguments);
  void DeclareSelection(Arguments& arguments);

  // In the place of DeclareFiles(), for a view that reads its inputs as Parts.
  void DeclareInputs(Arguments& arguments, InputKinds kinds);

  void DeclareWeight(Arguments& arguments);
  void DeclareStackOptions(Arguments& arguments);

  // Completes `view`, and gives the options for the playback: without what the view selects itself.
  RecordingSpec SettleView();

  Result<Playback> Open(std::string_view letters = kViewItrace);

  [[nodiscard]] Analysis Analyze(const Playback& playback) const {
    return {playback.tasks(), playback.symbols(), playback.ledger(), view};
  }

  // PlayThen(), with what -o names.
  Result<> PlayThenWrite(Playback& playback, Analysis& analysis,
                         const std::function<Result<>(ByteSink&)>& write) const;
};

// Of the views that are about the calls of one function.
struct FunctionArguments : ViewArguments {
  std::string function;
  std::string format = "text";

  void DeclareFunction(Arguments& arguments);  // After the files.
  void DeclareForCalls(Arguments& arguments);  // Both, for the views that time calls.
  [[nodiscard]] Result<> CheckCallees() const;
  Result<Playback> OpenWithCallees() {
    return CheckCallees().and_then([this] { return Open(); });
  }
};

// Plays a file into `analysis`, and then calls `write`, also if the file is cut short.
Result<> PlayThen(Playback& playback, Analysis& analysis, const std::function<Result<>()>& write);

void DeclareOrder(Arguments& arguments, std::optional<CostOrder>& order);

struct GivenOption {
  std::string_view name;
  bool given = false;
};

// Fails if any of `options` was given, with its name and then `reason`.
Result<> Refuse(std::initializer_list<GivenOption> options, std::string_view reason);

}  // namespace auxreel
