#include <string>
#include <vector>

#include "base/out_of_memory.h"
#include "daemon/daemon_command.h"

int main(int argc, char** argv) {
  auxreel::ExitWhenOutOfMemory("auxreeld");
  auxreel::DaemonOptions options;
  const auto proceed = options.Declare().Parse(std::vector<std::string>(argv + 1, argv + argc));
  if (!proceed) return auxreel::ReportError("auxreeld", proceed.error());
  const auto done = *proceed ? auxreel::RunDaemon(options) : auxreel::Result<>();
  return done ? 0 : auxreel::ReportError("auxreeld", done.error());
}
