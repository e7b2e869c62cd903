// The labels that tell one service's profiles from another's. Any thread may call these.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/result.h"

namespace auxreel {

using ProfileLabels = std::map<std::string, std::string, std::less<>>;

// The label that each sample has beside those of its profile.
inline constexpr std::string_view kThreadLabel = "thread";

// Refuses a name that a store would, and a value that is not one line of text.
Result<> CheckLabel(std::string_view key, std::string_view value);

// From "KEY=VALUE".
Result<> AddLabel(std::string_view text, ProfileLabels& labels);

}  // namespace auxreel
