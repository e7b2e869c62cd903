// Counts in words, for the closing lines of commands.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/units.h"
#include "proto/event/source.h"

namespace auxreel {

// "2 triggers: 1 snapshot, 1 suppressed, 0 lost".
std::string DescribeTriggers(const TriggerStatus& counts);

}  // namespace auxreel
