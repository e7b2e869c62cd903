#include "base/message.h"

#include <cstdio>

#include "base/escape.h"
#include "base/text.h"

namespace auxreel {

std::string SafeMessage(std::string_view text) {
  constexpr std::string_view kIndent = "  ";
  std::string safe;
  for (const std::string_view line : Split(text, '\n')) {
    if (!safe.empty()) safe.append("\n").append(line.starts_with(kIndent) ? "" : kIndent);
    AppendTerminalText(safe, line);
  }
  return safe;
}

void PrintMessage(std::string_view program, std::string_view text) {
  std::fputs(std::string(program).append(": ").append(SafeMessage(text)).append("\n").c_str(),
             stderr);
}

}  // namespace auxreel
