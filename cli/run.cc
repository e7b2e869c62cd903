#include "cli/run.h"

#include <unistd.h>

#include <cstdio>

#include "base/units.h"
#include "cli/command.h"
#include "cli/debuginfod.h"
#include "cli/output.h"
#include "decoder/output/perf_encoder.h"
#include "proto/perfdata/replay.h"
#include "proto/perfdata/writer.h"
#include "recorder/raw_copy.h"

namespace auxreel {
namespace {

constexpr int kZstdLevel = 1;

// Counts the samples that a filter has let through.
class SampleCounter final : public ForwardingSink {
 public:
  using ForwardingSink::ForwardingSink;

  void OnSample(const SampleEvent& event) override {
    ++count_;
    next().OnSample(event);
  }
  void OnBranches(const BranchRun& run) override {
    count_ += run.branches.size();
    next().OnBranches(run);
  }

  [[nodiscard]] std::uint64_t count() const { return count_; }

 private:
  std::uint64_t count_ = 0;
};

SignalWatcher::Actions ActionsFor(Input& input, bool& progress_shown) {
  if (input.files->live()) {
    return {.stop = [&input] { input.source->Stop(); },
            .snapshot =
                [&input] {
                  input.triggers ? input.triggers->Snapshot(nullptr) : input.source->Snapshot();
                }};
  }
  if (input.replay == nullptr || isatty(STDERR_FILENO) == 0) return {};
  return {.tick = [&replay = *input.replay, &progress_shown] {
    // Lines of data on the same terminal are progress enough.
    if (isatty(STDOUT_FILENO) != 0) return;
    const auto [done, total] = replay.progress();
    const std::string of = total != 0 ? " of " + FormatSize(total) : "";
    std::fputs(fmt::format("\033[Kauxreel: read {}{}\r", FormatSize(done), of).c_str(), stderr);
    progress_shown = true;
  }};
}

OutputPlan PlanFor(const Input& input, bool perf) {
  const bool live = input.files->live();
  return {.file = {.live = live, .recording = perf}, .keep_old = live && perf};
}

std::unique_ptr<PerfDataWriter> MakeWriter(OutputFile& file, const Destination& to) {
  return PerfDataWriter::To(file, {.zstd_level = to.compress ? kZstdLevel : 0});
}

// A reader who leaves ends the command, as in any pipeline. No failure of our own does.
Result<> StopIfUnread(Input& input, Result<> result) {
  if (!result && result.error().kind == ErrorKind::kClosedPipe) input.source->Stop();
  return result;
}

Result<> Conclude(Result<> result, const std::string& summary, const std::string& path) {
  if (result || result.error().kind == ErrorKind::kDamaged) {
    Notice((IsStandardOutput(path) ? "" : "wrote " + path + ": ") + summary);
  }
  return result;
}

}  // namespace

Supervisor::Supervisor(Input& input) : watcher_(ActionsFor(input, progress_.shown)) {}

Supervisor::ProgressLine::~ProgressLine() {
  if (shown) std::fputs("\033[K", stderr);
}

Result<> Play(Playback& playback, EventSink& sink) {
  // A live recording would lose data while it waits for a download.
  if (FileOpener& files = *playback.input().files; !files.live()) {
    files.set_debug_server(DebuginfodServer());
  }
  const Supervisor supervisor(playback.input());
  return StopIfUnread(playback.input(), playback.Into(sink, Notice));
}

Result<> CheckFormat(const OutputOptions& output) {
  if (output.format != OutputFormat::kPerf ||
      !(output.insn || output.disasm || output.ipc || output.srcline)) {
    return {};
  }
  return Fail(ErrorKind::kUsage,
              "perf.data has no field for --insn, --disasm, --ipc or --srcline.\n"
              "Add --format text or jsonl, or give them when the file is decoded.");
}

Result<> CheckOutput(const OutputOptions& output, const Destination& to, bool live) {
  AUXREEL_TRY(CheckFormat(output));
  if (output.format == OutputFormat::kProfile) {
    return Fail(
        ErrorKind::kUsage,
        "--format profile is for the daemon's streams.\nUse 'auxreel report --format json'.");
  }
  if (output.format == OutputFormat::kPerf) {
    AUXREEL_TRY(CheckNotTerminal(to.path));
  } else if (to.compress) {
    return Fail(ErrorKind::kUsage,
                "-z is for --format perf.\nEnd the file's name in .zst instead.");
  } else if (to.no_code) {
    return Fail(ErrorKind::kUsage,
                "--no-code is for --format perf.\nText and JSON Lines always show names.");
  }
  return CheckWritable(to.path, {.live = live});
}

Result<> PlayToOutput(Playback& playback, const RecordingSpec& options, const Destination& to) {
  std::optional<std::uint64_t> selected;
  const auto play = [&](EventSink& encoder) {
    if (options.filter.empty()) return Play(playback, encoder);
    SampleCounter counter(encoder);
    Result<> played = Play(playback, counter);
    selected = counter.count();
    return played;
  };
  const bool perf = options.output.format == OutputFormat::kPerf;
  const auto write = [&](OutputFile& file) {
    if (!perf)
      return play(*MakeEncoder(options.output, playback.tasks(), playback.symbols(), file));
    const auto writer = MakeWriter(file, to);
    return play(*MakePerfFileEncoder(*writer, playback.tasks(),
                                     to.no_code ? nullptr : &playback.symbols()));
  };
  const Result<> played = WriteOutput(to.path, write, PlanFor(playback.input(), perf));
  return Conclude(played, DescribeSummary(playback.ledger(), selected), to.path);
}

Result<> CopyRaw(Input& input, OutputFile& file, const Destination& to, LossLedger& ledger) {
  const auto writer = MakeWriter(file, to);
  RawCopy copy(input, *writer, !to.no_code, ledger);
  Run run(input, {.notice = Notice});
  run.Add(copy);
  return run.Pump();
}

Result<> CopyToOutput(Input& input, const Destination& to) {
  LossLedger ledger;
  const auto write = [&](OutputFile& file) {
    const Supervisor supervisor(input);
    return StopIfUnread(input, CopyRaw(input, file, to, ledger));
  };
  const Result<> copied = WriteOutput(to.path, write, PlanFor(input, /*perf=*/true));
  if (to.compress && ledger.trace_bytes > 0 && !to.path.ends_with(".zst")) {
    Notice(
        "-z leaves raw trace uncompressed, as perf needs it. A name that ends in .zst "
        "compresses the whole file.");
  }
  return Conclude(copied, DescribeSummary(ledger), to.path);
}

}  // namespace auxreel
