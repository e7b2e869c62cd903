// One of `auxreel`'s commands: a file in cli/commands, and a row in command.cc.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "base/result.h"
#include "recorder/options/arguments.h"

namespace auxreel {

class Command {
 public:
  virtual ~Command() = default;

  // Binds options to members, and gives at least one example. Does nothing else.
  virtual void Declare(Arguments& arguments) = 0;

  // The exit status. That of an error follows from its kind.
  virtual Result<int> Run() = 0;
};

struct CommandInfo {
  std::string_view name;
  std::string_view summary;  // Empty for a command that only the build uses.
  std::unique_ptr<Command> (*make)();
};

std::span<const CommandInfo> Commands();
Result<CommandInfo> FindCommand(std::string_view name);

// What `command`, which `info` made, accepts.
Arguments ArgumentsOf(const CommandInfo& info, Command& command);

// Prints "auxreel: `text`" on standard error.
void Notice(std::string_view text);

// Writes `text` to standard output, and gives status 0.
Result<int> Print(std::string_view text);

}  // namespace auxreel
