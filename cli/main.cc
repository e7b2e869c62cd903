#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <string>
#include <vector>

#include "base/message.h"
#include "cli/command.h"
#include "proto/version.h"

namespace auxreel {
namespace {

Result<int> Main(std::span<const std::string> words) {
  if (words.empty()) {
    return Fail(ErrorKind::kUsage, "a command is missing.\nSee 'auxreel --help' for the list.");
  }
  if (words[0] == "--version" || words[0] == "version") {
    fmt::print("auxreel {}\n", Version());
    return 0;
  }
  const bool help = words[0] == "--help" || words[0] == "-h";
  AUXREEL_ASSIGN(const CommandInfo info, FindCommand(help ? "help" : words[0]));
  const std::unique_ptr<Command> command = info.make();
  AUXREEL_ASSIGN(const bool proceed, ArgumentsOf(info, *command).Parse(words.subspan(1)));
  return proceed ? command->Run() : 0;
}

// A command outlives a recording that failed. Whoever started us waits for it, and it keeps the
// terminal.
void WaitForCommand() {
  while (wait(nullptr) > 0 || errno == EINTR) {
  }
}

}  // namespace
}  // namespace auxreel

int main(int argc, char** argv) {
  auxreel::ExitWhenOutOfMemory("auxreel", 1);
  // A closed pipe and a file at its size limit become errors of the write, so that we end in order.
  // A command that we run gets what we got: exec resets a handler, and keeps SIG_IGN.
  for (const int signal : {SIGPIPE, SIGXFSZ}) {
    if (std::signal(signal, [](int) {}) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  const auto status = auxreel::Main(std::vector<std::string>(argv + 1, argv + argc));
  if (status) return *status;
  const int failure = auxreel::ReportError("auxreel", status.error());
  if (failure != 0) auxreel::WaitForCommand();
  return failure;
}
