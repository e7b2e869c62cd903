#pragma once

#include <optional>
#include <string>

namespace auxreel {

// The file that a shell would run for `name`. A name with a slash is its own path.
std::optional<std::string> FindProgram(const std::string& name);

}  // namespace auxreel
