#include <string>
#include <vector>

#include "daemon/options/arguments.h"
#include "proto/version.h"

int main(int argc, char** argv) {
  bool version = false;
  auxreel::Arguments arguments("auxreeld", "the recording service");
  arguments.Flag("--version", version, "print the version");
  const auto proceed = arguments.Parse(std::vector<std::string>(argv + 1, argv + argc));
  if (!proceed) return auxreel::ReportError("auxreeld", proceed.error());
  if (version) fmt::print("auxreeld {}\n", auxreel::Version());
  return 0;
}
