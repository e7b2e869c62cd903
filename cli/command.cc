#include "cli/command.h"

#include "base/message.h"

namespace auxreel {

Result<CommandInfo> FindCommand(std::string_view name) {
  std::vector<std::string_view> known;
  for (const CommandInfo& info : Commands()) {
    if (info.name == name) return info;
    if (!info.summary.empty()) known.push_back(info.name);
  }
  return Fail(ErrorKind::kUsage, "'{}' is not a command.\n{}", name, SuggestSpelling(name, known));
}

Arguments ArgumentsOf(const CommandInfo& info, Command& command) {
  Arguments arguments(fmt::format("auxreel {}", info.name), std::string(info.summary));
  command.Declare(arguments);
  return arguments;
}

void Notice(std::string_view text) { PrintMessage("auxreel", text); }

}  // namespace auxreel
