#include "cli/views/view_arguments.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "cli/command.h"
#include "cli/run.h"

namespace auxreel {
namespace {

// `choices` are in the order of the enumerators.
template <typename Enum>
void DeclareEnum(Arguments& arguments, const char* name, const char* choices, Enum& into,
                 const char* help) {
  arguments.Add({name, choices, help, [choices, &into](std::string_view text) -> Result<> {
                   AUXREEL_TRY(CheckChoice(text, choices));
                   const std::vector<std::string_view> names = Split(choices, '|');
                   into = static_cast<Enum>(std::ranges::find(names, text) - names.begin());
                   return {};
                 }});
}

}  // namespace

void ViewArguments::DeclareFiles(Arguments& arguments) {
  arguments.Positional("FILE", file, "a perf.data of any kind, or '-' for standard input");
  arguments.Value("-o,--output", "OUT", output, "a file to write, instead of standard output");
}

void ViewArguments::DeclareSelection(Arguments& arguments) {
  arguments.Value("--from", "TIME", view.from, "start this long after the first event");
  arguments.Value("--to", "TIME", view.to, "end this long after the first event");
  DeclareOptions(arguments, recording,
                 option_set::kDecode | option_set::kBare | option_set::kFilter);
}

void ViewArguments::DeclareStackOptions(Arguments& arguments) {
  arguments.Flag("--inline", view.inlined, "show inlined functions in the stacks of samples");
  arguments.Flag("--srcline", view.srcline, "end the stacks of samples in a file and line");
}

void ViewArguments::SelectFromView() {
  view.code.dsos = std::exchange(recording.filter.dsos, {});
  view.code.symbols = std::exchange(recording.filter.symbols, {});
}

Result<Playback> ViewArguments::Open(std::string_view letters) {
  if (view.from && view.to && *view.from > *view.to) {
    return Fail(ErrorKind::kUsage, "--from is later than --to.\nBoth count from the first event.");
  }
  AUXREEL_TRY(CheckNotInput(output, file, recording));
  AUXREEL_TRY(CheckWritable(output));
  SelectFromView();
  AUXREEL_ASSIGN(Playback playback, Playback::OfFile(file, recording, letters));
  DecodeForCallStacks(playback);
  return playback;
}

Result<> ViewArguments::Print(std::string_view text) const {
  return WriteOutput(output, [&](ByteSink& sink) { return sink.Write(AsBytes(text)); });
}

void FunctionArguments::Declare(Arguments& arguments) {
  DeclareFiles(arguments);
  arguments.Value("--func", "SYMBOL", function, "the function, with or without its arguments");
  arguments.Choice("--format", "text|json", format, "how to print it (default: text)");
  DeclareSelection(arguments);
}

Result<Playback> FunctionArguments::OpenWithCallees() {
  if (recording.filter.dsos.empty() && recording.filter.symbols.empty()) return Open();
  return Fail(ErrorKind::kUsage,
              "--dso and --symbol would hide the callees.\nName the function with --func.");
}

void DecodeForCallStacks(Playback& playback) {
  // Whatever the letters say, a call must not be timed across a gap.
  Itrace& itrace = playback.decode_options().itrace;
  itrace.errors = true;
  itrace.hide_overflow = itrace.hide_lost = false;
  playback.decode_options().gaps_between_snapshots = true;
  playback.decode_options().resume_early = true;
}

Result<> PlayThen(Playback& playback, View& view, const std::function<Result<>()>& write) {
  Result<> played = Play(playback, view);
  if (!played && played.error().kind != ErrorKind::kDamaged) return played;
  Result<> written = write();
  if (written) return played;
  if (!played) Notice(played.error().message);
  return written;
}

void DeclareWeight(Arguments& arguments, Weight& weight) {
  DeclareEnum(arguments, "--cost", "cpu|wall|count", weight,
              "traced time or the periods of samples (default); with time off the CPU and in the "
              "kernel, for a trace; or calls or samples");
}

void DeclareOrder(Arguments& arguments, CostOrder& order) {
  DeclareEnum(arguments, "--sort", "self|total|count", order, "the order of rows (default: self)");
}

void NoticeLimit(const Profile& profile) {
  if (!profile.hit_limit) return;
  Notice(fmt::format(
      "calls deeper than {} or past {} paths are shown under an outer caller. Counts and self "
      "times are exact; totals may fall short.",
      CallTree::kMaxDepth, FormatCount(CallTree::kMaxNodes)));
}

}  // namespace auxreel
