// The way out for notices and errors, which quote names that a traced program chose.
#pragma once

#include <string>
#include <string_view>

namespace auxreel {

// `text` as TerminalText() has it, except that its line breaks stay. Each line after the first is
// indented, so that nothing that it quotes can pass for a message of its own. Safe to apply twice.
std::string SafeMessage(std::string_view text);

// Writes "`program`: `text`" to standard error.
void PrintMessage(std::string_view program, std::string_view text);

}  // namespace auxreel
