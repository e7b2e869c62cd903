// The way out for notices and errors, which quote names that a traced program chose.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace auxreel {

// `text` as TerminalText() has it, except that its line breaks stay. Each line after the first is
// indented, so that nothing that it quotes can pass for a message of its own. Safe to apply twice.
std::string SafeMessage(std::string_view text);

// Writes "`program`: `text`" to standard error.
void PrintMessage(std::string_view program, std::string_view text);

// Prints `error` as "`program`: message", and returns the exit status that goes with it.
int ReportError(std::string_view program, const Error& error);

// After this call, running out of memory or threads, on any thread, ends `program` with a message
// and `status`, where it would abort.
void ExitWhenOutOfMemory(const char* program, int status);

}  // namespace auxreel
