// What a view must print: the same view made with no fast path. The plain walker decodes every
// branch, and each goes through the stacks' full rules.
//
//   careful_view FILE report|folded|counts cpu|instructions
//   careful_view FILE latency|explain FUNCTION

#include <cstdio>
#include <string>
#include <string_view>

#include "decoder/output/views/formats.h"
#include "decoder/pipeline/pipeline.h"
#include "recorder/run.h"
#include "tests/support/bytes.h"

namespace auxreel::test {
namespace {

Result<> Play(Playback& playback, Analysis& analysis) {
  DecodeForCallStacks(playback.decode_options());
  playback.decode_options().engine = pt::Engine::kWalker;
  analysis.Configure(playback.decode_options());
  if (analysis.options().careful) {
    // This leaves no jump out, and adds the marks for what ran between a branch and a gap.
    playback.decode_options().function_extent =
        [](const Mapping& /*mapping*/, std::uint64_t /*address*/) { return AddressRange(); };
  }
  return playback.Into(analysis, [](std::string_view /*notice*/) {});
}

Result<std::string> View(const std::string& path, std::string_view view, const std::string& what) {
  const RecordingSpec spec;
  AUXREEL_ASSIGN(Playback playback, Playback::Of(OpenFileInput(path, spec), spec, kViewItrace));
  const bool counts = view == "counts";
  const Weight weight = what == "instructions" ? Weight::kInstructions : Weight::kCpu;
  Analysis analysis(
      playback.tasks(), playback.symbols(), playback.ledger(),
      {.instructions = weight == Weight::kInstructions, .children = !counts, .careful = !counts});

  if (view == "latency" || view == "explain") {
    const auto& times = analysis.Add<CallTimes>(what);
    AUXREEL_TRY(Play(playback, analysis));
    return view == "latency" ? times.Summarize().map(LatencyJson)
                             : times.ExplainSlowest().map(ExplanationJson);
  }
  auto& profiler = analysis.Add<Profiler>();
  AUXREEL_TRY(Play(playback, analysis));
  const std::vector<Profile> profiles = profiler.Take(weight);
  if (profiles.empty()) return Fail("{} has no trace", path);
  MemorySink sink;
  if (view == "folded") {
    AUXREEL_TRY(WriteFolded(profiles.front(), sink));
  } else {
    ChunkWriter out(sink);
    WriteReportJson(profiles, analysis.coverage(), {.children = !counts}, out);
    AUXREEL_TRY(out.Flush());
  }
  return std::string(sink.text());
}

}  // namespace
}  // namespace auxreel::test

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const auto text = auxreel::test::View(argv[1], argv[2], argv[3]);
  if (!text) {
    fmt::print(stderr, "{}\n", text.error().message);
    return 1;
  }
  fmt::print("{}", *text);
}
