// What `auxreel decode FILE --itrace=LETTERS` must write, made with the plain walker alone.
//
//   plain_decode FILE LETTERS perf|ipc       --format perf, or text with --ipc

#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "decoder/output/encoder.h"
#include "decoder/output/perf_encoder.h"
#include "proto/perfdata/writer.h"
#include "recorder/run.h"

namespace auxreel::test {
namespace {

Result<> Decode(const char* path, const char* letters, bool ipc) {
  RecordingSpec spec;
  spec.output.ipc = ipc;
  AUXREEL_ASSIGN(Playback playback, Playback::Of(OpenFileInput(path, spec), spec, letters));
  playback.decode_options().engine = pt::Engine::kWalker;
  FdSink out(STDOUT_FILENO);
  const auto play = [&](EventSink& encoder) {
    return playback.Into(encoder, [](std::string_view /*notice*/) {});
  };
  if (ipc) return play(*MakeEncoder(spec.output, playback.tasks(), playback.symbols(), out));
  const auto writer = PerfDataWriter::ToSink(out);
  return play(*MakePerfFileEncoder(*writer, playback.tasks(), &playback.symbols()));
}

}  // namespace
}  // namespace auxreel::test

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const auto done = auxreel::test::Decode(argv[1], argv[2], std::string_view(argv[3]) == "ipc");
  if (!done) fmt::print(stderr, "{}\n", done.error().message);
  return done ? 0 : 1;
}
