#include "cli/remote.h"

#include "cli/command.h"

namespace auxreel {

void DeclareSocket(Arguments& arguments, std::string& socket) {
  arguments.Value("--socket", "PATH", socket,
                  "the daemon's; the default is $AUXREEL_SOCKET, or /run/auxreel/auxreel.sock");
}

void ShowNotices(Stream& stream) {
  if (stream.reply()["emulated"].flag())
    Notice("this recording is emulated: its times are simulated");
  for (const Value& notice : stream.reply()["notices"].items) Notice(notice.text);
  stream.OnNotice(Notice);
}

Result<> CopyStream(Stream& stream, ByteSink& sink) {
  while (true) {
    AUXREEL_ASSIGN(const ByteSpan bytes, stream.Read());
    if (bytes.empty()) return {};
    AUXREEL_TRY(sink.Write(bytes));
  }
}

}  // namespace auxreel
