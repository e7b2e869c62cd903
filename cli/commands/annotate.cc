#include <filesystem>

#include "base/escape.h"
#include "cli/command.h"
#include "cli/views/view_arguments.h"
#include "decoder/analysis/lines/code_counter.h"
#include "decoder/output/lines/formats.h"
#include "proto/perfdata/replay.h"

namespace auxreel {
namespace {

class AnnotateCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Shows a function's source or its instructions. From a trace: how often each ran, which "
        "way each branch went, the trips of each loop, and with intel_pt/cyc/ the time. From "
        "samples: the share of each. Source that is not the one compiled is never shown.");
    input_.DeclareFiles(arguments);
    input_.DeclareFunction(arguments);
    arguments.Flag("--disasm", options_.disassemble, "show instructions, in the place of source");
    arguments.Value("--source", "DIR", options_.sources.folder,
                    "find the sources in this folder, whatever their dates");
    arguments.Example("auxreel annotate perf.data --func parse", "How often each line ran.");
    arguments.Example("auxreel annotate perf.data --func parse --disasm", "And each instruction.");
  }

  Result<int> Run() override {
    AUXREEL_TRY(CheckOptions());
    options_.function = input_.function;
    options_.dsos = {.dsos = input_.recording.filter.dsos};
    options_.sources.recorded = DateOfFile(input_.file);
    AUXREEL_ASSIGN(Playback playback, input_.Open());
    const ReplaySource* file = playback.input().replay;
    Analysis analysis = input_.Analyze(playback);
    auto& counter = analysis.Add<CodeCounter>(file != nullptr && HasCycleTimes(*file->session()));
    AUXREEL_TRY(input_.PlayThenWrite(playback, analysis, [&](ByteSink& sink) {
      return counter.Take().and_then(
          [&](const CodeProfile& profile) { return Write(profile, playback.tasks(), sink); });
    }));
    return 0;
  }

 private:
  [[nodiscard]] Result<> CheckOptions() const {
    if (input_.function.empty()) {
      return Fail(ErrorKind::kUsage,
                  "annotate needs a function.\nAdd --func SYMBOL; 'auxreel report' lists them.");
    }
    const std::string& folder = options_.sources.folder;
    AUXREEL_TRY(Refuse({{"--symbol", !input_.recording.filter.symbols.empty()}},
                       "does not apply to annotate.\nName the function with --func."));
    AUXREEL_TRY(Refuse({{"--itrace", input_.recording.decode.itrace.has_value()}},
                       "does not apply to annotate, which counts all of a trace.\nLeave it out."));
    AUXREEL_TRY(Refuse({{"--source", options_.disassemble && !folder.empty()}},
                       "does not apply to --disasm, which reads no source.\nLeave it out."));
    if (std::error_code ignored; folder.empty() || std::filesystem::is_directory(folder, ignored)) {
      return {};
    }
    return Fail(ErrorKind::kUsage, "--source {} is no folder.\nName the top of the source tree.",
                TerminalText(folder));
  }

  Result<> Write(const CodeProfile& profile, const TaskTable& tasks, ByteSink& sink) const {
    if (options_.disassemble && !profile.x86) {
      return Fail(ErrorKind::kUsage,
                  "--disasm is for x86 code, and this recording is from another machine.\n"
                  "Leave it out, for the lines.");
    }
    AUXREEL_ASSIGN(const Annotations annotations, Annotate(profile, tasks, options_));
    for (const std::string& notice : annotations.notices) Notice(notice);
    const auto format = input_.format == "json" ? AnnotationJson : AnnotationText;
    return sink.Write(AsBytes(format(annotations, options_.disassemble)));
  }

  FunctionArguments input_;
  AnnotateOptions options_;
};

}  // namespace

std::unique_ptr<Command> MakeAnnotateCommand() { return std::make_unique<AnnotateCommand>(); }

}  // namespace auxreel
