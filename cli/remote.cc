#include "cli/remote.h"

#include <future>

#include "proto/perfdata/replay.h"

namespace auxreel {

void DeclareSocket(Arguments& arguments, std::string& socket) {
  arguments.Value("--socket", "PATH", socket,
                  "the daemon's; the default is $AUXREEL_SOCKET, or /run/auxreel/auxreel.sock");
}

Result<> CopyStream(Stream& stream, ByteSink& sink) {
  while (true) {
    AUXREEL_ASSIGN(const ByteSpan bytes, stream.Read());
    if (bytes.empty()) return {};
    AUXREEL_TRY(sink.Write(bytes));
  }
}

Result<> ReplayStream(Stream& stream, const std::function<Result<>(Input)>& use) {
  AUXREEL_ASSIGN(Pipe pipe, Pipe::Open());
  auto received = std::async(std::launch::async, [&stream, fd = pipe.write_end.release()] {
    const UniqueFd write_end(fd);
    FdSink sink(fd);
    return CopyStream(stream, sink);
  });
  const Result<> used = [&]() -> Result<> {
    AUXREEL_ASSIGN(auto replay, ReplaySource::Open(std::move(pipe.read_end), "the stream"));
    Input input{.replay = replay.get()};
    input.source = std::move(replay);
    return use(std::move(input));
  }();
  stream.AskToEnd();
  const Result<> outcome = received.get();
  return outcome || outcome.error().kind == ErrorKind::kClosedPipe ? used : outcome;
}

}  // namespace auxreel
