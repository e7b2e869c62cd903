#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "proto/record/sideband.h"

// The text formats of /proc. What is returned points into the text.
namespace auxreel {

// Takes all up to `separator` off the front of `rest`, and the separator too.
std::string_view TakeField(std::string_view& rest, char separator);

// A line of /proc/PID/maps. The path is "//anon" where the line has none.
std::optional<MmapRecord> ParseMapsLine(std::string_view line);

// The values on one line of /proc/PID/status.
std::vector<std::string_view> StatusField(std::string_view status, std::string_view name);

}  // namespace auxreel
