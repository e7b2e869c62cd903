#include "cli/command.h"
#include "cli/remote.h"

namespace auxreel {
namespace {

class StopCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Stops one of the daemon's recordings, and returns once its tail and the end marker are on "
        "their way to its subscribers. One from the config stays stopped until 'auxreel start "
        "NAME', a change to its config, or the daemon's next start.");
    arguments.Positional("NAME", name_, "a recording, as 'auxreel status' lists them");
    DeclareSocket(arguments, socket_);
    arguments.Example("auxreel stop api", "Stop the recording 'api'.");
  }

  Result<int> Run() override {
    AUXREEL_TRY(
        Client(socket_).Call({"stop", Value::Object().Set("recording", Value::Text(name_))}));
    return 0;
  }

 private:
  std::string name_;
  std::string socket_;
};

}  // namespace

std::unique_ptr<Command> MakeStopCommand() { return std::make_unique<StopCommand>(); }

}  // namespace auxreel
