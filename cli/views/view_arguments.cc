#include "cli/views/view_arguments.h"

#include <algorithm>

#include "base/text.h"
#include "cli/command.h"
#include "cli/run.h"

namespace auxreel {
namespace {

// `choices` are in the order of the enumerators.
template <typename Enum>
void DeclareEnum(Arguments& arguments, const char* name, const char* choices, auto& into,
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

void ViewArguments::DeclareInputs(Arguments& arguments, InputKinds kinds) {
  const auto add = [this](std::string_view path) {
    file = inputs.paths.emplace_back(path);
    return Result<>();
  };
  arguments.Add(
      Named("FILE", "",
            fmt::format("a perf.data of any kind{}, a folder of them, or '-' for standard input",
                        kinds == InputKinds::kEvents ? "" : ", a pprof file"),
            {.set = add, .repeats = true}));
  arguments.Value("-o,--output", "OUT", output, "a file to write, instead of standard output");
  inputs.DeclareRecording(arguments);
  inputs.DeclareDates(arguments);
}

void ViewArguments::DeclareSelection(Arguments& arguments) {
  arguments.Value("--from", "TIME", view.from, "start this long after the first event");
  arguments.Value("--to", "TIME", view.to, "end this long after the first event");
  DeclareOptions(arguments, recording,
                 option_set::kDecode | option_set::kBare | option_set::kFilter);
}

void ViewArguments::DeclareStackOptions(Arguments& arguments) {
  arguments.Flag("--inline", view.inlined, "show inlined functions as frames of their own");
  arguments.Flag("--srcline", view.srcline, "end the stacks of samples in a file and line");
}

RecordingSpec ViewArguments::SettleView() {
  const EventFilter& filter = recording.filter;
  view.code = {.dsos = filter.dsos, .symbols = filter.symbols};
  view.threads = {.pids = filter.pids, .tids = filter.tids, .comms = filter.comms};
  view.wall = weight == Weight::kWall;
  view.instructions = weight == Weight::kInstructions;
  view.itrace = recording.decode.itrace.has_value();
  RecordingSpec played = recording;
  played.filter = {.events = filter.events};
  return played;
}

Result<Playback> ViewArguments::Open(std::string_view letters) {
  if (view.from && view.to && *view.from > *view.to) {
    return Fail(ErrorKind::kUsage, "--from is later than --to.\nBoth count from the first event.");
  }
  AUXREEL_TRY(CheckNotInput(output, file, recording));
  AUXREEL_TRY(CheckWritable(output));
  const RecordingSpec spec = SettleView();
  AUXREEL_ASSIGN(Playback playback, Playback::Of(OpenFileInput(file, spec), spec, letters));
  DecodeForCallStacks(playback.decode_options());
  return playback;
}

Result<> ViewArguments::PlayThenWrite(Playback& playback, Analysis& analysis,
                                      const std::function<Result<>(ByteSink&)>& write) const {
  return WriteOutput(output, [&](ByteSink& sink) {
    return PlayThen(playback, analysis, [&] { return write(sink); });
  });
}

void FunctionArguments::DeclareFunction(Arguments& arguments) {
  arguments.Value("--func", "SYMBOL", function, "the function, with or without its arguments");
  arguments.Choice("--format", "text|json", format, "how to print it (default: text)");
  DeclareSelection(arguments);
}

void FunctionArguments::DeclareForCalls(Arguments& arguments) {
  DeclareInputs(arguments, InputKinds::kEvents);
  arguments.Flag("--inline", view.inlined, "take inlined functions as calls too");
  DeclareFunction(arguments);
}

Result<> FunctionArguments::CheckCallees() const {
  if (recording.filter.dsos.empty() && recording.filter.symbols.empty()) return {};
  return Fail(ErrorKind::kUsage,
              "--dso and --symbol would hide the callees.\nName the function with --func.");
}

Result<> PlayThen(Playback& playback, Analysis& analysis, const std::function<Result<>()>& write) {
  analysis.Configure(playback.decode_options());
  Result<> played = Play(playback, analysis);
  if (!played && played.error().kind != ErrorKind::kDamaged) return played;
  Result<> written = write();
  if (written) return played;
  // What was lost may be why there is nothing to show.
  if (const LossLedger losses = analysis.coverage().losses; !losses.NothingLost()) {
    Notice(DescribeSummary(losses));
  }
  if (!played) Notice(played.error().message);
  return written;
}

void ViewArguments::DeclareWeight(Arguments& arguments) {
  DeclareEnum<Weight>(
      arguments, "--cost", "cpu|wall|count|instructions", weight,
      "traced time or the periods of samples (default); with time off the CPU and in the "
      "kernel, for a trace; calls or samples; or exact counts of instructions, for a raw trace");
}

void DeclareOrder(Arguments& arguments, std::optional<CostOrder>& order) {
  DeclareEnum<CostOrder>(arguments, "--sort", "self|total|count", order,
                         "the order of rows (default: self)");
}

Result<> Refuse(std::initializer_list<GivenOption> options, std::string_view reason) {
  const GivenOption* found = std::ranges::find_if(options, &GivenOption::given);
  if (found == options.end()) return {};
  return Fail(ErrorKind::kUsage, "{} {}", found->name, reason);
}

}  // namespace auxreel
