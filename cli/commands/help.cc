#include "cli/command.h"

namespace auxreel {
namespace {

std::string Overview() {
  std::string text =
      "auxreel: records perf events and Intel PT, and decodes them as they arrive\n\n"
      "Usage: auxreel COMMAND [OPTIONS]\n       auxreel --version\n\nCommands:\n";
  for (const CommandInfo& info : Commands()) {
    if (!info.summary.empty()) text += fmt::format("  {:<11}{}\n", info.name, info.summary);
  }
  return text + "\nStart with 'auxreel doctor'. Each command has examples in its --help.\n";
}

class HelpCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.OptionalPositional("COMMAND", name_, "the command to explain");
    arguments.Example("auxreel help capture", "The same as 'auxreel capture --help'.");
  }

  Result<int> Run() override {
    if (name_.empty()) return Print(Overview());
    AUXREEL_ASSIGN(const CommandInfo info, FindCommand(name_));
    return Print(ArgumentsOf(info, *info.make()).Help());
  }

 private:
  std::string name_;
};

}  // namespace

std::unique_ptr<Command> MakeHelpCommand() { return std::make_unique<HelpCommand>(); }

}  // namespace auxreel
