// Finds the file that a shell would run for a name. A name with a slash is its own path.
#pragma once

#include <optional>
#include <string>

namespace auxreel {

std::optional<std::string> FindProgram(const std::string& name);

}  // namespace auxreel
