// Suggests functions for a name that has matched none.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace auxreel {

// A few of `names`, as text for a terminal. They are those that `wanted` is a part of, as "Parse"
// is of "ns::Parse" and of "py::Parse:/srv/app.py", or else the one of the nearest spelling.
std::vector<std::string> LikelyNames(std::string_view wanted,
                                     std::span<const std::string_view> names);

}  // namespace auxreel
