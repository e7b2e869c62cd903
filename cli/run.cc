#include "cli/run.h"

#include <unistd.h>

#include <cstdio>

#include "base/units.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/summary.h"
#include "daemon/recording/raw_copy.h"
#include "decoder/output/perf_encoder.h"
#include "proto/perfdata/replay.h"
#include "proto/perfdata/writer.h"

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
    Source& source = *input.source;
    return {.stop = [&source] { source.Stop(); }, .snapshot = [&source] { source.Snapshot(); }};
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

Result<std::unique_ptr<PerfDataWriter>> CreateWriter(const std::string& path, bool compress,
                                                     bool keep_old) {
  return PerfDataWriter::Create(IsStandardOutput(path) ? "-" : path,
                                {.zstd_level = compress ? kZstdLevel : 0, .keep_old = keep_old});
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
  const Supervisor supervisor(playback.input());
  return playback.Into(sink, Notice);
}

Result<> CheckOutput(const OutputOptions& output, const std::string& path, bool compress) {
  if (output.format == OutputFormat::kPerf) {
    AUXREEL_TRY(CheckNotTerminal(path));
  } else if (compress) {
    return Fail(ErrorKind::kUsage,
                "-z is for --format perf.\nEnd the file's name in .zst instead.");
  }
  return CheckWritable(path);
}

Result<> PlayToOutput(Playback& playback, const RecordingOptions& options, const std::string& path,
                      bool compress, bool keep_old) {
  std::optional<std::uint64_t> selected;
  const auto play = [&](EventSink& encoder) {
    if (options.filter.empty()) return Play(playback, encoder);
    SampleCounter counter(encoder);
    Result<> played = Play(playback, counter);
    selected = counter.count();
    return played;
  };
  Result<> played;
  if (options.output.format == OutputFormat::kPerf) {
    AUXREEL_ASSIGN(const auto writer, CreateWriter(path, compress, keep_old));
    played = play(*MakePerfFileEncoder(*writer, playback.tasks()));
  } else {
    AUXREEL_ASSIGN(Output sink, Output::Open(path));
    played = play(*MakeEncoder(options.output, playback.tasks(), playback.symbols(), sink));
    if (played) played = sink.Finish();
  }
  return Conclude(played, DescribeSummary(playback.summary(), selected), path);
}

Result<> CopyToOutput(Input& input, const std::string& path, bool compress, bool keep_old,
                      bool with_code) {
  AUXREEL_ASSIGN(const auto writer, CreateWriter(path, compress, keep_old));
  Summary totals;
  const Result<> copied = [&] {
    const Supervisor supervisor(input);
    return CopyRaw(input, *writer, with_code, Notice, totals);
  }();
  if (compress && totals.trace_bytes > 0 && !path.ends_with(".zst")) {
    Notice(
        "-z leaves raw trace uncompressed, as perf needs it. A name that ends in .zst "
        "compresses the whole file.");
  }
  return Conclude(copied, DescribeSummary(totals), path);
}

}  // namespace auxreel
