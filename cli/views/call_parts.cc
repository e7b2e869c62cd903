#include "cli/views/call_parts.h"

#include <algorithm>

#include "cli/command.h"
#include "cli/views/parts.h"
#include "decoder/analysis/views/outlier_finder.h"
#include "decoder/analysis/views/trigger_window.h"
#include "decoder/profile/routine_store.h"
#include "proto/perfdata/replay.h"

namespace auxreel {
namespace {

void AddLatencies(const Latencies& part, Latencies& sum, RoutineStore& routines) {
  sum.durations.Merge(part.durations);
  sum.incomplete += part.incomplete;
  sum.guessed += part.guessed;
  sum.spent += part.spent;
  sum.own_time += part.own_time;
  for (const auto& [routine, callee] : part.callees) {
    Latencies::Callee& total =
        sum.callees[&routines.Get(routine->name, routine->dso(), routine->named())];
    total = {total.calls + callee.calls, total.time + callee.time};
  }
}

void NoticeCoverageOf(const Parts& parts) {
  for (const std::string& sentence : Sentences(parts.coverage())) Notice(sentence);
}

class WorstPart {
 public:
  explicit WorstPart(FunctionArguments& arguments) : arguments_(arguments) {}

  // Fails only if the file cannot be read. One that has nothing to explain is passed over.
  Result<> Consider(Parts::Recording& part) {
    const ReplaySource* replay = part.playback.input().replay;
    const std::optional<Trigger> trigger = replay != nullptr ? TriggerOf(*replay) : std::nullopt;
    const bool by_trigger = GoesByTrigger(trigger, arguments_.function);
    if (!by_trigger && !arguments_.function.empty()) {
      auto& times = part.analysis.Add<CallTimes>(arguments_.function);
      AUXREEL_ASSIGN(const auto in_range, part.play());
      if (in_range) Weigh(times.ExplainSlowest(), part.file);
      return {};
    }
    if (!part.file.written) {
      return Fail(ErrorKind::kUsage,
                  "this takes a second reading, which a pipe does not allow.\nName a function with "
                  "--func, or save the recording to a file.");
    }
    auto* finder = by_trigger ? nullptr : &part.analysis.Add<OutlierFinder>();
    AUXREEL_ASSIGN(const auto in_range, part.play());
    if (!in_range) return {};
    if (by_trigger) {
      arguments_.view.window = {};  // The trigger gives the time.
      return ReadAgain<TriggerWindow>(*trigger, &TriggerWindow::Explain, part.file);
    }
    const Result<OutlierFinder::Choice> choice = finder->Choose();
    if (choice)
      return ReadAgain<CallTimes>(choice->function->name, &CallTimes::ExplainSlowest, part.file);
    if (!text_) text_ = Failure(choice.error());
    return {};
  }

  // Or why no part has an explanation.
  [[nodiscard]] const Result<std::string>& text() const { return text_; }
  [[nodiscard]] const std::string& file() const { return file_; }

 private:
  // The first reading has told of any damage.
  template <typename View>
  Result<> ReadAgain(const auto& subject, auto explain, const InputFile& file) {
    AUXREEL_ASSIGN(Playback playback, arguments_.Open());
    Analysis analysis = arguments_.Analyze(playback);
    auto& view = analysis.Add<View>(subject);
    const Result<> played = PlayThen(playback, analysis, [&] {
      Weigh(std::invoke(explain, view), file);
      return Result<>();
    });
    return played || played.error().kind == ErrorKind::kDamaged ? Result<>() : played;
  }

  void Weigh(const Result<Explanation>& found, const InputFile& file) {
    if (!found) {
      if (!text_) text_ = Failure(found.error());
      return;
    }
    std::uint64_t weight = found->slowest.duration;
    if (arguments_.function.empty() && found->typical != nullptr) {
      weight -= std::min(weight, found->typical->duration);
    }
    if (text_ && weight < weight_) return;
    weight_ = weight;
    file_ = file.Shown();
    text_ = arguments_.format == "json" ? ExplanationJson(*found) : ExplanationText(*found, file_);
  }

  FunctionArguments& arguments_;
  Result<std::string> text_ = Failure(Parts::NoEvents().error());
  std::uint64_t weight_ = 0;
  std::string file_;
};

}  // namespace

Result<> WriteLatencySum(FunctionArguments& arguments,
                         const std::function<Result<>(const Latencies&, ByteSink&)>& write) {
  AUXREEL_TRY(arguments.CheckCallees());
  AUXREEL_TRY(CheckWritable(arguments.output));
  Parts parts(arguments);
  RoutineStore routines;
  Latencies sum{.function = arguments.function};
  Result<> why_none = Parts::NoEvents();
  AUXREEL_TRY(parts.ForEachRecording(kViewItrace, [&](Parts::Recording& part) -> Result<> {
    auto& times = part.analysis.Add<CallTimes>(arguments.function, CallTimes::Keeps::kCallees);
    AUXREEL_ASSIGN(const auto in_range, part.play());
    if (!in_range) return {};
    AddLatencies(times.totals(), sum, routines);
    if (sum.durations.count() == 0) why_none = Failure(times.Summarize().error());
    return {};
  }));
  if (sum.durations.count() == 0) {
    NoticeCoverageOf(parts);
    return why_none;
  }
  sum.coverage = parts.coverage();
  return WriteOutput(arguments.output, [&](ByteSink& sink) {
    return write(sum, sink).and_then([&] { return parts.outcome(); });
  });
}

Result<> ExplainWorstPart(FunctionArguments& arguments) {
  AUXREEL_TRY(arguments.CheckCallees());
  AUXREEL_TRY(CheckWritable(arguments.output));
  Parts parts(arguments);
  WorstPart worst(arguments);
  AUXREEL_TRY(parts.ForEachRecording(kViewItrace, std::bind_front(&WorstPart::Consider, &worst)));
  NoticeCoverageOf(parts);
  AUXREEL_ASSIGN(const std::string text, worst.text());
  Notice(
      fmt::format("the call that stands out most is in {}, and is compared with the others there.",
                  worst.file()));
  return WriteOutput(arguments.output, [&](ByteSink& sink) {
    return sink.Write(AsBytes(text)).and_then([&] { return parts.outcome(); });
  });
}

}  // namespace auxreel
