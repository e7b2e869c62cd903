// The program that `command` will run and the libraries that it will load at its start, so that
// probes can be in place before its first instruction. A script stands for its interpreter.
#pragma once

#include <string>
#include <vector>

namespace auxreel {

std::vector<std::string> FilesOfCommand(const std::string& command);

}  // namespace auxreel
