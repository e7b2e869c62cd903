#include "cli/views/count_exports.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "base/escape.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/views/parts.h"
#include "decoder/analysis/lines/code_counter.h"
#include "decoder/output/lines/callgrind.h"
#include "decoder/output/lines/formats.h"
#include "decoder/profile/code_locator.h"

namespace auxreel {
namespace {

// The files that --dso names; or else all but the system's libraries.
std::vector<const CountedCode*> ProgramsIn(const CodeProfile& profile,
                                           const EventFilter& selection) {
  std::vector<const CountedCode*> programs;
  for (const auto& code : profile.code) {
    if (code->is_file() && !code->ranges().empty() &&
        (selection.dsos.empty() ? !IsSystemLibrary(code->image().name())
                                : selection.TakesFunction({.dso = code->image().name()}))) {
      programs.push_back(code.get());
    }
  }
  return programs;
}

Failure NoProgramRan() {
  return Fail(
      "no code of a program ran in the selection.\n"
      "'auxreel report' lists what ran; the system's libraries count only if --dso names them.");
}

// One format, which is given the counts of each input in turn.
class CountExport {
 public:
  virtual ~CountExport() = default;
  virtual Result<> Add(const CodeProfile& profile, const TaskTable& tasks) = 0;
  virtual Result<> Finish(const Coverage& coverage) = 0;
};

class LcovExport final : public CountExport {
 public:
  LcovExport(const ViewArguments& input, ByteSink& sink) : input_(input), sink_(sink) {}

  Result<> Add(const CodeProfile& profile, const TaskTable& tasks) override {
    const std::vector<const CountedCode*> programs = ProgramsIn(profile, input_.view.code);
    has_program_ |= !programs.empty();
    CoverLines(programs, tasks, {.recorded = DateOfFile(input_.file)}, lines_);
    return {};
  }

  Result<> Finish(const Coverage& coverage) override {
    if (!has_program_) return NoProgramRan();
    for (const std::string& notice : lines_.notices) Notice(notice);
    if (!coverage.losses.NothingLost()) {
      Notice("Part of the recording was lost, so a line that has the count 0 may have run.");
    }
    if (!lines_.files.empty()) return WriteLcov(lines_, sink_);
    return Fail(
        "no line of the code that ran is known.\n"
        "Build it with -g, or install its debug file.");
  }

 private:
  const ViewArguments& input_;
  ByteSink& sink_;
  LineCoverage lines_;
  bool has_program_ = false;
};

// BOLT adds up the lines of a profile, so those of several inputs follow each other.
class BoltExport final : public CountExport {
 public:
  BoltExport(const ViewArguments& input, ByteSink& sink) : input_(input), sink_(sink) {}

  Result<> Add(const CodeProfile& profile, const TaskTable& tasks) override {
    std::vector<const CountedCode*> programs = ProgramsIn(profile, input_.view.code);
    std::ranges::stable_sort(programs, std::greater(), BytesRun);
    for (const CountedCode* program : programs) {
      const Build build{program->image().name(), tasks.images().BuildIdOf(program->image())};
      if (!chosen_) chosen_ = build;
      if (build == chosen_) {
        AUXREEL_TRY(WriteBoltProfile(profile, *program, sink_));
      } else {
        others_.insert(build);
      }
    }
    return {};
  }

  Result<> Finish(const Coverage& /*coverage*/) override {
    if (!chosen_) return NoProgramRan();
    Notice(fmt::format("this is the profile of {}.", TerminalText(chosen_->first)));
    if (!others_.empty()) {
      Notice(fmt::format("left out: {} or build of one; --dso chooses a file.",
                         Counted(others_.size(), "other file")));
    }
    return {};
  }

 private:
  using Build = std::pair<std::string, BuildId>;

  static std::uint64_t BytesRun(const CountedCode* code) {
    std::uint64_t bytes = 0;
    for (const RanRange& range : code->ranges()) bytes += range.count * (range.end - range.start);
    return bytes;
  }

  const ViewArguments& input_;
  ByteSink& sink_;
  std::optional<Build> chosen_;
  std::set<Build> others_;
};

class CallgrindExport final : public CountExport {
 public:
  CallgrindExport(const ViewArguments& input, ByteSink& sink) : input_(input), writer_(sink) {}

  Result<> Add(const CodeProfile& profile, const TaskTable& tasks) override {
    writer_.Add(CountedCallGraph(profile, input_.view.code), tasks);
    return {};
  }

  Result<> Finish(const Coverage& coverage) override {
    if (writer_.total() == 0) {
      return Fail("no function ran in the selection.\n'auxreel report' lists what ran.");
    }
    Notice(CallgrindWriter::kCaveat);
    return writer_.Finish(Sentences(coverage));
  }

 private:
  const ViewArguments& input_;
  CallgrindWriter writer_;
};

std::unique_ptr<CountExport> MakeCountExport(std::string_view format, const ViewArguments& input,
                                             ByteSink& sink) {
  if (format == "lcov") return std::make_unique<LcovExport>(input, sink);
  if (format == "bolt") return std::make_unique<BoltExport>(input, sink);
  return std::make_unique<CallgrindExport>(input, sink);
}

Result<> WriteCounts(ViewArguments& input, std::string_view format, ByteSink& sink) {
  const std::unique_ptr<CountExport> out = MakeCountExport(format, input, sink);
  Parts parts(input);
  bool traced = false;
  bool sampled = false;
  std::uint64_t misfits = 0;
  AUXREEL_TRY(parts.ForEachRecording(kViewItrace, [&](Parts::Recording& part) -> Result<> {
    auto& counter = part.analysis.Add<CodeCounter>(/*timed=*/false);
    AUXREEL_ASSIGN(const std::optional<Coverage> in_range, part.play());
    if (!in_range) return {};
    AUXREEL_ASSIGN(const CodeProfile profile, counter.Take());
    if (profile.cost == CodeProfile::Cost::kSamples) {
      sampled = true;
    } else if (!profile.code.empty()) {
      traced = true;
      AUXREEL_TRY(out->Add(profile, part.playback.tasks()));
      misfits += profile.CountMisfits();
    }
    return {};
  }));
  if (sampled && !traced) {
    return Fail(
        ErrorKind::kUsage,
        "--format {} needs a trace: samples do not tell how often code ran.\n"
        "Record with -e intel_pt//u or --emulate; 'auxreel annotate' shows samples by line.",
        format);
  }
  Coverage coverage = parts.coverage();
  NoteMisfits(misfits, coverage);
  if (sampled) coverage.notes.emplace_back("Files that have only samples are left out.");
  for (const std::string& sentence : Sentences(coverage)) Notice(sentence);
  if (!traced) return parts.empty() ? Parts::NoEvents() : NothingCounted(coverage);
  AUXREEL_TRY(out->Finish(coverage));
  return parts.outcome();
}

}  // namespace

bool IsCountFormat(std::string_view format) {
  return format == "lcov" || format == "callgrind" || format == "bolt";
}

Result<> ExportCounts(ViewArguments& input, std::string_view format) {
  AUXREEL_TRY(
      Refuse({{"--cost", input.weight != Weight::kCpu && input.weight != Weight::kInstructions},
              {"--inline", input.view.inlined},
              {"--srcline", input.view.srcline},
              {"--itrace", input.recording.decode.itrace.has_value()},
              {"--symbol", format != "callgrind" && !input.recording.filter.symbols.empty()}},
             fmt::format("does not apply to --format {}, which has exact counts of "
                         "instructions.\nLeave it out.",
                         format)));
  AUXREEL_TRY(CheckWritable(input.output));
  return WriteOutput(input.output,
                     [&](ByteSink& sink) { return WriteCounts(input, format, sink); });
}

}  // namespace auxreel
