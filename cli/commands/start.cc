#include "cli/command.h"
#include "cli/remote.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

class StartCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Starts a recording in the daemon, and returns once its events are live. It runs until it "
        "is stopped, its target exits or the daemon ends. With a name alone, starts a stopped "
        "recording of the config again.");
    arguments.Positional("NAME", name_, "what to call it");
    DeclareSocket(arguments, socket_);
    arguments.Value("--allow", "GROUP", allow_, "let this group subscribe; for admins");
    DeclareOptions(arguments, options_,
                   option_set::kWhat | option_set::kTriggers | option_set::kItrace |
                       option_set::kJobs | option_set::kHistory | option_set::kHistoryDisk,
                   &given_);
    arguments.Example("auxreel start api --unit api.service --itrace=cre --duty 10ms/1s",
                      "Trace a service for a hundredth of the time.");
  }

  Result<int> Run() override {
    Request request{"start", given_};
    request.parameters.Set("recording", Value::Text(name_));
    if (!allow_.empty()) request.parameters.Set("allow", Value::Texts(allow_));
    AUXREEL_ASSIGN(const Value reply, Client(socket_).Call(request));
    for (const Value& notice : reply["notices"].items) Notice(notice.text);
    Notice(fmt::format("started '{0}'. Read it with: auxreel stream {0}", name_));
    return 0;
  }

 private:
  RecordingSpec options_;
  Value given_ = Value::Object();
  std::string name_;
  std::string socket_;
  std::vector<std::string> allow_;
};

}  // namespace

std::unique_ptr<Command> MakeStartCommand() { return std::make_unique<StartCommand>(); }

}  // namespace auxreel
