#pragma once

#include <string_view>

namespace auxreel {

// The release, as MAJOR.MINOR.PATCH.
std::string_view Version();

}  // namespace auxreel
