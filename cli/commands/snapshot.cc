#include "cli/command.h"
#include "cli/output.h"
#include "cli/remote.h"

namespace auxreel {
namespace {

class SnapshotCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Freezes the rings of one of the daemon's flight recorders now, and writes what they hold "
        "as a perf.data that stands alone.");
    arguments.Positional("NAME", name_, "a recording that has `when`");
    arguments.Value("-o,--output", "FILE", path_, "the file to write; '-' is standard output");
    DeclareSocket(arguments, socket_);
    arguments.Example("auxreel snapshot slow-requests -o now.data",
                      "Keep what the recording 'slow-requests' has just seen.");
  }

  Result<int> Run() override {
    if (path_.empty()) {
      return Fail(ErrorKind::kUsage, "a snapshot needs a file.\nName one with -o FILE.");
    }
    AUXREEL_TRY(CheckNotTerminal(path_));
    AUXREEL_TRY(CheckWritable(path_));
    AUXREEL_ASSIGN(
        Stream stream,
        Client(socket_).Open({"snapshot", Value::Object().Set("recording", Value::Text(name_))}));
    AUXREEL_TRY(WriteOutput(path_, [&](ByteSink& sink) { return CopyStream(stream, sink); },
                            {.file = {.recording = true}}));
    return 0;
  }

 private:
  std::string name_;
  std::string path_;
  std::string socket_;
};

}  // namespace

std::unique_ptr<Command> MakeSnapshotCommand() { return std::make_unique<SnapshotCommand>(); }

}  // namespace auxreel
