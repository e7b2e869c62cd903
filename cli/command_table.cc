#include <array>

#include "cli/command.h"

namespace auxreel {

// This host.

// Recording.

// The service.

// Files.
std::unique_ptr<Command> MakeDumpCommand();

// Views.

// The program itself.
std::unique_ptr<Command> MakeHelpCommand();

std::span<const CommandInfo> Commands() {
  static constexpr auto kCommands = std::to_array<CommandInfo>({
      // This host.

      // Recording.

      // The service.

      // Files.
      {"dump", "the header, records and PT packets of a file, with offsets", MakeDumpCommand},

      // Views.

      // The program itself.
      {"help", "this list, or the options of a command", MakeHelpCommand},
  });
  return kCommands;
}

}  // namespace auxreel
