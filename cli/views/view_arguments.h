#pragma once

#include <functional>
#include <string>

#include "base/result.h"
#include "cli/output.h"
#include "cli/views/profiler.h"
#include "cli/views/report.h"
#include "cli/views/view.h"
#include "daemon/options/arguments.h"
#include "daemon/options/recording_options.h"
#include "daemon/recording/playback.h"

// What the commands of the views share.
namespace auxreel {

// Call stacks want every branch, and must hear of every gap.
inline constexpr std::string_view kViewItrace = "be";

struct ViewArguments {
  std::string file;
  std::string output;
  RecordingOptions recording;
  ViewOptions view;

  // FILE and -o. Declare the command's own options next, and then the rest.
  void DeclareFiles(Arguments& arguments);
  void DeclareSelection(Arguments& arguments);

  void DeclareStackOptions(Arguments& arguments);

  // Makes --dso and --symbol select from the view instead of from the events.
  void SelectFromView();

  Result<Playback> Open(std::string_view letters = kViewItrace);

  [[nodiscard]] Result<> Print(std::string_view text) const;
};

// Of the views that are about the calls of one function.
struct FunctionArguments : ViewArguments {
  std::string function;
  std::string format = "text";

  void Declare(Arguments& arguments);
  Result<Playback> OpenWithCallees();
};

// Makes the decoder report every gap, and resume after one as soon as it can.
void DecodeForCallStacks(Playback& playback);

// Plays a file into `view`, and then calls `write`, also if the file is cut short.
Result<> PlayThen(Playback& playback, View& view, const std::function<Result<>()>& write);

void DeclareWeight(Arguments& arguments, Weight& weight);
void DeclareOrder(Arguments& arguments, CostOrder& order);

// Says so if the tree was too large to be exact.
void NoticeLimit(const Profile& profile);

}  // namespace auxreel
