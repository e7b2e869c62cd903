#include "cli/run.h"

#include <unistd.h>

#include <cstdio>

#include "base/units.h"
#include "cli/command.h"
#include "cli/output.h"
#include "daemon/recording/raw_copy.h"
#include "decoder/output/perf_encoder.h"
#include "proto/perfdata/replay.h"
#include "proto/perfdata/writer.h"

namespace auxreel {
namespace {

constexpr int kZstdLevel = 1;

std::string Counted(std::uint64_t count, std::string_view noun) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return fmt::format("{} {}{}", digits, noun, count == 1 ? "" : "s");
}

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

Result<> Conclude(Result<> result, const Summary& summary, const std::string& path) {
  if (result || result.error().kind == ErrorKind::kDamaged) {
    Notice((IsStandardOutput(path) ? "" : "wrote " + path + ": ") + DescribeSummary(summary));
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

Result<> PlayToOutput(Playback& playback, const OutputOptions& output, const std::string& path,
                      bool compress, bool keep_old) {
  Result<> played;
  if (output.format == OutputFormat::kPerf) {
    AUXREEL_ASSIGN(const auto writer, CreateWriter(path, compress, keep_old));
    played = Play(playback, *MakePerfFileEncoder(*writer, playback.tasks()));
  } else {
    AUXREEL_ASSIGN(Output sink, Output::Open(path));
    played = Play(playback, *MakeEncoder(output, playback.tasks(), playback.symbols(), sink));
    if (played) played = sink.Finish();
  }
  return Conclude(played, playback.summary(), path);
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
  return Conclude(copied, totals, path);
}

std::string DescribeSummary(const Summary& summary) {
  std::string text;
  if (summary.samples > 0 || summary.trace_bytes == 0) text = Counted(summary.samples, "sample");
  if (summary.trace_bytes > 0) {
    text += (text.empty() ? "" : ", ") + FormatSize(summary.trace_bytes) + " of trace";
  }
  std::string losses;
  const auto add = [&](std::uint64_t amount, const std::string& part) {
    if (amount > 0) losses += (losses.empty() ? "" : ", ") + part;
  };
  for (std::size_t cause = 0; cause < summary.gaps.size(); ++cause) {
    const std::uint64_t count = summary.gaps[cause];
    add(count, Counted(count, fmt::format("{} gap", kGapCauseNames[cause])));
  }
  add(summary.lost_records, Counted(summary.lost_records, "record") + " lost");
  add(summary.dropped_trace_bytes, FormatSize(summary.dropped_trace_bytes) + " of trace dropped");
  add(summary.unreadable_records, Counted(summary.unreadable_records, "unreadable record"));
  add(summary.throttles, "throttled " + Counted(summary.throttles, "time"));
  return text + "; " + (losses.empty() ? "nothing lost" : losses);
}

}  // namespace auxreel
